// ZeroRedundancyOptimizer sorts each group by size before it partitions it, so the files have lost the user's
// order. The model can restore it, if each group listed its parameters in the model's order.
#pragma once

#include <functional>

#include "formats/ranks/partitioner.hpp"
#include "pytorch/slot_matching.hpp"

namespace ckpt {

/// Calls `found` with each assignment that the files and the model allow. Slots that it does not tie to one
/// entry of the model have no name. Throws ErrorKind::ambiguous if some state's position is left open.
void for_each_sorted_partition(const OptimizerShards& shards, const Candidates& candidates,
                               const std::function<void(Assignment)>& found);

}  // namespace ckpt
