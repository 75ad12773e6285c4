#pragma once

#include <span>
#include <string>

#include "command.hpp"

namespace ckpt::cli {

struct Invocation {
  Command* command = nullptr;  ///< Null for --help, --version and --generate.
  std::string answer;          ///< What those print.
  std::vector<Argument> arguments;
};

/// Fills in the settings, and the arguments of the command that `words` name; the program's name is not among
/// them. Throws Error if they make no sense.
[[nodiscard]] Invocation parse(std::span<const std::string> words, std::span<const CommandPtr> commands,
                               Settings& settings);

}  // namespace ckpt::cli
