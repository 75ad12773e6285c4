// Stage 0 saves no parameter names, but in mixed precision the model holds a rounded copy of each master
// weight.
#pragma once

#include <vector>

#include "formats/deepspeed/stage.hpp"
#include "pytorch/optimizer_state.hpp"

namespace ckpt::deepspeed {

/// Names each slot after the model's entry whose values match its master weights. `masters` is indexed by
/// group and slot. Where several entries match, the model's order decides, unless the rest of the group is in
/// another order.
void name_slots_by_masters(Groups& groups, const std::vector<std::vector<Tensor>>& masters,
                           const Stage& stage);

}  // namespace ckpt::deepspeed
