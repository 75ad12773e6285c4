#pragma once

#include <span>
#include <string>
#include <vector>

#include "command.hpp"

namespace ckpt::cli {

/// All that is known of a command before it runs. Its arguments are bound to the command and the settings.
struct Definition {
  Definition(Command& command, Settings& settings);

  /// "ckpt diff A B [options]".
  [[nodiscard]] std::string usage() const;

  Help help;
  std::vector<Argument> arguments;
};

using Definitions = std::span<const Definition>;

constexpr std::string_view kPurpose = "Read, convert, consolidate, compare and publish PyTorch checkpoints";

/// Each of these is a whole text, made from the definitions.
[[nodiscard]] std::string program_help(Definitions commands, std::size_t width);
[[nodiscard]] std::string command_help(const Definition& command, std::size_t width);
[[nodiscard]] std::string man_page(Definitions commands);
[[nodiscard]] std::string bash_completions(Definitions commands);
[[nodiscard]] std::string zsh_completions(Definitions commands);

}  // namespace ckpt::cli
