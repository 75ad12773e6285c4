#pragma once

#include <cstdint>
#include <vector>

#include "ckpt/sharding.hpp"

namespace ckpt {

/// One rank's parameters: for each group, their indices in that group, in the order that the rank holds them.
using RankPartition = std::vector<std::vector<std::size_t>>;

/// Each rank's partition, as ZeroRedundancyOptimizer or OSS assigns them. `sizes` has the number of elements
/// of each parameter, group by group.
[[nodiscard]] std::vector<RankPartition> partition_parameters(
    const std::vector<std::vector<std::int64_t>>& sizes, std::int64_t world_size, PartitionOrder order);

}  // namespace ckpt
