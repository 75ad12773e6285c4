// FairScale's FSDP: each rank saves a padded slice of every flat parameter, and metadata that names the
// parts.
#pragma once

#include "formats/flat_state.hpp"
#include "formats/folder.hpp"

namespace ckpt {

/// The top-level entry that local_metadata_dict() gave; None if there is none.
[[nodiscard]] Value fairscale_metadata(Value root);
/// The top-level entry that local_state_dict() gave.
[[nodiscard]] Value fairscale_weights(Value root);

/// Throws unless the file's slices and padding are those of this rank.
void require_fairscale_rank(Value root, std::size_t rank, std::size_t world_size);

/// Puts whole parameters in the place of the slices in `root`'s weights.
void join_fairscale_weights(Value root, const PerRank& weights, Checkpoint& out);

/// Fills the dict `place` with one state for each original parameter. `slices` are rank 0's weights.
void join_fairscale_optimizer(Value metadata, Value slices, const PerRank& optimizers, Value place,
                              const OpenOptions& options, Checkpoint& out);

}  // namespace ckpt
