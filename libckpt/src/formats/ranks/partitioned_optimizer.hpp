#pragma once

#include "formats/flat_state.hpp"
#include "formats/folder.hpp"
#include "formats/ranks/partition_file.hpp"
#include "formats/ranks/partitioner.hpp"

namespace ckpt {

/// Throws unless the ranks' states have the same groups and hyperparameters, and are from one step.
[[nodiscard]] OptimizerShards read_optimizer_shards(const PerRank& optimizers, Checkpoint& out);

/// Whether each rank saved the same whole optimizer, as under plain DDP, or rank 0 alone saved one.
[[nodiscard]] bool is_replicated(const PerRank& optimizers, Value weights);

/// Fills the dict `place` with the state that ZeroRedundancyOptimizer or OSS partitioned among the ranks.
/// `weights` may be None. Throws ErrorKind::ambiguous unless the positions of all state are settled.
void join_partitioned_optimizer(const PerRank& optimizers, Value weights, Value place,
                                const OpenOptions& options, Checkpoint& out);

/// The same for a folder whose `deal.json` records the partition.
void join_recorded_partition(const PerRank& optimizers, Value weights, Value place,
                             const PartitionRecord& record, Checkpoint& out);

}  // namespace ckpt
