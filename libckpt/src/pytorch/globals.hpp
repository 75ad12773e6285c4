// How torch.load treats the globals (classes and functions) that a pickle names.
#pragma once

#include <string_view>

#include "ckpt/value.hpp"

#include "pytorch/names.hpp"

namespace ckpt {

/// Whether `weights_only=True` allows it, as of torch 2.13.
[[nodiscard]] bool is_allowed_global(std::string_view qualified_name);

/// Whether it is known to run commands, reach files or the network, or look up other functions.
/// No such list is complete: only is_allowed_global() says that a name is harmless.
[[nodiscard]] bool is_dangerous_global(std::string_view qualified_name);

/// Whether ordinary models name it too, although it could be misused, so that it is no sign of a bad file.
[[nodiscard]] bool is_routine_global(std::string_view qualified_name);

/// The globals at or below `root` that `weights_only=True` refuses, sorted.
[[nodiscard]] Names refused_globals(Value root);

}  // namespace ckpt
