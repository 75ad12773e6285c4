#pragma once

#include <span>
#include <string>

#include "command.hpp"

namespace ckpt::cli {

struct Invocation {
  Command* command = nullptr;  ///< Null for --help and --version.
  Settings settings;
  std::string answer;  ///< What --help or --version prints.
};

/// Fills in the arguments of the command that `words` name. Throws Error if they make no sense.
[[nodiscard]] Invocation parse(std::span<char*> words, std::span<const CommandPtr> commands,
                               std::string_view more_help);

}  // namespace ckpt::cli
