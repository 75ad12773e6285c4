// DCP assumes that whatever is not sharded is the same on all ranks. These functions check that it was.
#pragma once

#include "formats/dcp/items.hpp"

namespace ckpt::dcp {

/// With rank-local metadata every rank's copy is on disk. Throws if weights or optimizer state below `root`
/// differ by rank, and warns of other values that do.
void require_same_copies(std::span<const Entry> entries, Items& items, Value root, Checkpoint& out);

/// Of optimizer state that is keyed by position, DCP keeps one rank's for each key. That loses the state of
/// FSDP and ZeroRedundancyOptimizer, where each rank has its own.
void doubt_if_optimizer_is_one_ranks(Checkpoint& out, const OpenOptions& options);

}  // namespace ckpt::dcp
