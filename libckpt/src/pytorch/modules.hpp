// Whole nn.Module objects, as a pickle describes them.
#pragma once

#include <cstddef>

#include "ckpt/value.hpp"

namespace ckpt {

[[nodiscard]] bool is_module(Value value);

/// The parameters and persistent buffers of a module and all below it, as state_dict() names them.
[[nodiscard]] Value module_state_dict(Tree& tree, Value module);

/// Throws if a descent through submodules has gone deeper, or met more of them, than any model needs.
void require_modules_end(std::size_t depth, std::size_t visited);

}  // namespace ckpt
