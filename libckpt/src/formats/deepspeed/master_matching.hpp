// Stage 0 names no parameter, but in 16 bits the model holds a rounded copy of each master weight.
#pragma once

#include <vector>

#include "formats/deepspeed/stage.hpp"
#include "pytorch/optimizer_state.hpp"

namespace ckpt::deepspeed {

/// Names each slot for the entry of the model whose values are its master's. `masters` go by group and slot.
/// Where the values leave a choice, the model's order decides, unless the rest of the group is in another
/// order.
void name_slots_by_masters(Groups& groups, const std::vector<std::vector<Tensor>>& masters,
                           const Stage& stage);

}  // namespace ckpt::deepspeed
