#pragma once

#include <span>

#include "ckpt/error.hpp"

#include "arguments.hpp"
#include "text.hpp"

namespace ckpt::python {

/// The libckpt.Error for an error. Its advice names those of the arguments that could help.
[[nodiscard]] nb::object exception_for(const Error& error, std::span<const cli::Argument> arguments = {});

/// Makes that exception the current one.
void set_exception(const Error& error, std::span<const cli::Argument> arguments = {});

}  // namespace ckpt::python
