#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "ckpt/open_options.hpp"
#include "ckpt/select.hpp"

#include "commands/command.hpp"

namespace ckpt::commands {

/// How much of a checkpoint a command needs.
enum class Need : std::uint8_t {
  everything,
  weights,
  /// Optimizer state that cannot be rebuilt from sound shards is left out with a warning, instead of being
  /// refused.
  what_is_unambiguous,
  /// The same, and a part of a model opens too. It is for a command that only shows what is there.
  anything,
};

/// The opening options of every command that reads.
struct Opening {
  /// `run` and `limits` come from the context, and `skip_optimizer` from the command.
  OpenOptions options;
  /// A params.json, which takes the place of `options.parameters`.
  std::optional<Location> parameters_file;

  [[nodiscard]] bool is_default() const;
  /// The same options, for a command that goes on with this selection.
  [[nodiscard]] Opening aimed_at(const Selection& selection) const;
};

class Opener {
 public:
  Opener(const Opening& opening, const Context& context);

  [[nodiscard]] const OpenOptions& options() const { return options_; }

  [[nodiscard]] Checkpoint open(const Location& location, Need need) const;
  /// Opens one of a command's several inputs, with those options that apply to it.
  [[nodiscard]] Checkpoint open_one_of_several(const Location& location, Need need) const;
  /// Throws if an option has applied to none of the inputs.
  void require_options_used(std::span<const Checkpoint> inputs) const;
  /// Opens a checkpoint that only serves the work on the input, and to which the input's options do not
  /// apply.
  [[nodiscard]] Checkpoint open_other(const Location& location, Need need) const;

  /// Keeps an output from replacing the parameter list, which is an input too.
  void protect_parameters_file(Checkpoint& checkpoint) const;

 private:
  OpenOptions options_;
  std::optional<Location> parameters_file_;
};

/// An input as it was opened.
struct InputSummary {
  InputSummary() = default;
  explicit InputSummary(const Checkpoint& checkpoint);

  /// "run/step-900: DCP, 4 ranks, step 900".
  [[nodiscard]] std::string text() const;

  Origin origin;
  std::optional<std::int64_t> step;
};

}  // namespace ckpt::commands
