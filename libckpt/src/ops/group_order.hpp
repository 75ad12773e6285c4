// Decides whether the training script or FSDP ordered a parameter group that is not in the model's order.
// With flat parameters, FSDP lists each wrapped module's own parameters and then the modules wrapped inside
// it.
#pragma once

#include <unordered_map>

#include "ckpt/checkpoint.hpp"

#include "pytorch/optimizer_state.hpp"
#include "tree/provenance.hpp"

namespace ckpt {

/// Where each parameter stands in the model, by name.
using Positions = std::unordered_map<std::string, std::size_t>;

/// Infers who ordered the parameter groups, from the state of an optimizer that is keyed by name. `positions`
/// is null if the model's order is not known.
[[nodiscard]] GroupOrder who_ordered(Value optimizer, const Groups& groups, const Positions* positions,
                                     const Checkpoint& checkpoint);

/// Moves `step` to the front of each parameter's state, so that who_ordered() attributes the order to the
/// training script from now on.
void mark_order_as_settled(const Groups& groups);

/// Whether arrange_optimizers() with its defaults might change or refuse anything.
[[nodiscard]] bool needs_arranging(Value optimizer, const Checkpoint& checkpoint);

}  // namespace ckpt
