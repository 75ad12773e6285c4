// The library says what could be done, and here that becomes a flag of the running command.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "ckpt/remedy.hpp"

#include "arguments.hpp"

namespace ckpt::cli {

/// The text, followed by those remedies that one of the arguments, or else another command, can carry out.
[[nodiscard]] std::string with_advice(std::string_view text, const Remedies& remedies,
                                      std::span<const Argument> arguments);

}  // namespace ckpt::cli
