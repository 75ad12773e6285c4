// ZeroRedundancyOptimizer sorts each group by size before it deals, so the files have lost the user's order.
// The model gives it back, if each group listed its parameters in the model's order.
#pragma once

#include <functional>

#include "formats/ranks/dealer.hpp"
#include "pytorch/slot_matching.hpp"

namespace ckpt {

/// Calls `found` with each reading that the files and the model allow. Slots that the reading does not tie to
/// one entry of the model have no name. Throws ErrorKind::ambiguous if some state's position is left open.
void for_each_sorted_deal(const Hands& hands, const Candidates& candidates,
                          const std::function<void(Assignment)>& found);

}  // namespace ckpt
