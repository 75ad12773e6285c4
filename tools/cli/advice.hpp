// The library says what could be done, and here that becomes a flag of the running command.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "ckpt/remedy.hpp"

#include "arguments.hpp"

namespace ckpt::cli {

/// Whether an argument is written as a flag or as a keyword.
enum class Language : std::uint8_t { shell, python };

/// "max_shard_size" for "--max-shard-size".
[[nodiscard]] std::string keyword_of(std::string_view flag);

/// The text, followed by those remedies that one of the arguments, or else another command, can carry out.
[[nodiscard]] std::string with_advice(std::string_view text, const Remedies& remedies,
                                      std::span<const Argument> arguments,
                                      Language language = Language::shell);

}  // namespace ckpt::cli
