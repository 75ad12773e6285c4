// Is a group that is not in the model's order in its training script's order, or in FSDP's? With flat
// parameters, FSDP lists each wrapped module's own parameters and then the modules wrapped inside it.
#pragma once

#include <unordered_map>

#include "ckpt/checkpoint.hpp"

#include "pytorch/optimizer_state.hpp"
#include "tree/provenance.hpp"

namespace ckpt {

/// Where each parameter stands in the model, by name.
using Positions = std::unordered_map<std::string, std::size_t>;

/// What the state of an optimizer that is keyed by name shows of who ordered its groups.
/// `positions` is null if the model's order is not known.
[[nodiscard]] GroupOrder who_ordered(Value optimizer, const Groups& groups, const Positions* positions,
                                     const Checkpoint& checkpoint);

/// Leaves the state so that who_ordered() takes the order for the script's from now on, where it has a
/// `step`.
void mark_order_as_settled(const Groups& groups);

/// Whether arrange_optimizers() with its defaults might change or refuse anything.
[[nodiscard]] bool needs_arranging(Value optimizer, const Checkpoint& checkpoint);

}  // namespace ckpt
