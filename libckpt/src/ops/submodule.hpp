#pragma once

#include <string>

#include "ckpt/checkpoint.hpp"

namespace ckpt {

/// Reduces a checkpoint that is a state dict to one module's weights, under that module's own names. Returns
/// false, and changes nothing, if there is no such module.
[[nodiscard]] bool take_submodule(Checkpoint& weights, const std::string& name, bool inner_modules);

/// Throws the error that lists the submodules that there are.
[[noreturn]] void fail_without_submodule(Value weights, const std::string& name);

}  // namespace ckpt
