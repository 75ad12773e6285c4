// The optimizer state of a folder in which some ranks' files are lost or truncated.
#pragma once

#include <optional>

#include "formats/ranks/merge.hpp"
#include "formats/ranks/partition_file.hpp"

namespace ckpt {

/// Whether the ranks that are left each saved the whole optimizer, as under plain DDP.
[[nodiscard]] bool is_replicated_on_survivors(const Merged& family, const LocalOptimizer& optimizer,
                                              Value weights, const OpenOptions& options);

/// Replaces each parameter's state that is partly lost by another rank's whole copy, if there is one.
void mend_from_replicas(const LocalOptimizer& optimizer);

/// Like join_partitioned_optimizer(), but the state of each parameter that a lost rank held is a lost value.
/// Throws ErrorKind::ambiguous unless the remaining files settle which parameters those are.
void join_surviving_partitions(const Merged& family, const LocalOptimizer& optimizer, Value weights,
                               const std::optional<PartitionRecord>& record, const OpenOptions& options,
                               Checkpoint& out);

}  // namespace ckpt
