#pragma once

#include <string>
#include <vector>

#include "formats/flat_state.hpp"
#include "formats/ranks/families.hpp"

namespace ckpt {

/// An optimizer state with no distributed tensor in it: each rank's own, or the same on all.
struct LocalOptimizer {
  Value place;                 ///< The dict in the merged tree that the joined state goes into.
  std::vector<Value> by_rank;  ///< None where a rank saved none.
};

/// One family's files as one tree. All values belong to the output's Tree.
struct Merged {
  std::string name;                ///< For messages.
  std::vector<std::string> files;  ///< Indexed by rank.
  /// By rank: why its file is lost, or nothing. A lost rank's values are those of read_each_rank()'s
  /// stand-in.
  std::vector<std::string> losses;
  /// Rank 0's content, or that of the fullest file in a damaged folder, with whole tensors in the place of
  /// distributed ones.
  Value root;
  std::string distribution;  ///< "DTensor" or "ShardedTensor", if there were any.
  bool world_size_recorded = false;
  std::vector<LocalOptimizer> optimizers;
  /// Each rank's slices, if FairScale's FSDP wrote them.
  std::vector<Value> fairscale_weights;
};

/// Reads the files of `ranks` ranks on all threads, and throws unless they belong together.
[[nodiscard]] Merged merge_family(const Folder& folder, const Family& family, std::int64_t ranks,
                                  const OpenOptions& options, Checkpoint& out);

}  // namespace ckpt
