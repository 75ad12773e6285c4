#pragma once

// With W ranks, the option round_robin_gradients reorders a group's parameters as 0, W, 2W, ..., 1, W + 1,
// ...

#include <span>

#include "pytorch/optimizer_state.hpp"

namespace ckpt::deepspeed {

void undo_round_robin(std::span<Slot> slots, std::size_t ranks);

/// For a run whose options are unknown: undoes the reordering if it shows. Each list of `evidence` has some
/// parameters in their original order; where those fit both ways, the model's order decides. Returns false if
/// nothing does.
[[nodiscard]] bool guess_round_robin(std::span<Slot> slots, std::size_t ranks,
                                     std::span<const Names> evidence, const Names& model_order);

}  // namespace ckpt::deepspeed
