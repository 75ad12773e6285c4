#pragma once

#include <optional>
#include <string>

#include "ckpt/open.hpp"

#include "arguments.hpp"
#include "console.hpp"

namespace ckpt::cli {

/// How much of a checkpoint a command needs.
enum class Need : std::uint8_t {
  everything,
  weights,
  /// Optimizer state that the shards do not settle is left out with a warning, instead of being refused.
  what_is_settled,
  /// The same, and a part of a model opens too. For a command that only shows what is there.
  anything,
};

/// The flags of every command that opens a checkpoint.
class Input {
 public:
  void declare(Arguments& arguments, const std::string& world_size_flag = "--world-size");

  [[nodiscard]] bool any_given() const {
    return tag_ || parameters_file_ || sharded_by_ || world_size_ || base_ || allow_partial_ ||
           allow_mixed_ || drop_metadata_;
  }

  [[nodiscard]] Checkpoint open(const std::string& path, Need need, Console& console) const;
  /// Opens one of a command's several inputs, with those options that apply to it.
  [[nodiscard]] Checkpoint open_one_of_several(const std::string& path, Need need, Console& console) const;
  /// Throws if an option has applied to none of the inputs.
  void require_options_used(std::span<const Origin> inputs, Console& console) const;
  /// Opens a checkpoint that only serves the work on the input, and to which its other options do not apply.
  [[nodiscard]] Checkpoint open_other(const std::string& path, Need need, Console& console) const;
  [[nodiscard]] OpenOptions options(Console& console) const;
  [[nodiscard]] std::optional<ParameterGroups> parameters() const;

 private:
  std::optional<std::string> tag_;
  std::optional<std::string> parameters_file_;
  std::optional<std::int64_t> world_size_;
  std::optional<std::string> base_;
  std::optional<ShardedBy> sharded_by_;
  bool allow_partial_ = false;
  bool allow_mixed_ = false;
  bool drop_metadata_ = false;
};

/// "run/step-900: DCP, 4 ranks, step 900".
[[nodiscard]] std::string origin_text(const Checkpoint& checkpoint);

}  // namespace ckpt::cli
