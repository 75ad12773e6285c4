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
};

/// The flags of every command that opens a checkpoint.
class Input {
 public:
  void declare(Arguments& arguments, const std::string& world_size_flag = "--world-size");

  /// With several inputs, --tag and --world-size apply to those that they can apply to.
  void set_several() { several_ = true; }

  [[nodiscard]] bool any_given() const { return tag_ || parameters_file_ || world_size_ || base_; }

  [[nodiscard]] Checkpoint open(const std::string& path, Need need, Console& console) const;
  [[nodiscard]] OpenOptions options(Console& console) const;
  [[nodiscard]] std::optional<ParameterGroups> parameters() const;

 private:
  std::optional<std::string> tag_;
  std::optional<std::string> parameters_file_;
  std::optional<std::int64_t> world_size_;
  std::optional<std::string> base_;
  bool several_ = false;
};

/// "run/step-900: DCP, 4 ranks, step 900".
[[nodiscard]] std::string origin_text(const Checkpoint& checkpoint);

}  // namespace ckpt::cli
