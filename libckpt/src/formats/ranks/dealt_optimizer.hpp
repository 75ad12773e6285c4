#pragma once

#include "formats/flat_state.hpp"
#include "formats/folder.hpp"
#include "formats/ranks/deal_file.hpp"

namespace ckpt {

/// Whether each rank saved the same whole optimizer, as under plain DDP, or rank 0 alone saved one.
[[nodiscard]] bool is_replicated(const PerRank& optimizers, Value weights);

/// Fills the dict `place` with the state that ZeroRedundancyOptimizer or OSS had dealt to the ranks.
/// `weights` may be None. Throws ErrorKind::ambiguous unless the positions of all state are settled.
void join_dealt_optimizer(const PerRank& optimizers, Value weights, Value place, const OpenOptions& options,
                          Checkpoint& out);

/// The same for files whose deal is on record.
void join_recorded_deal(const PerRank& optimizers, Value weights, Value place, const Deal& deal,
                        Checkpoint& out);

}  // namespace ckpt
