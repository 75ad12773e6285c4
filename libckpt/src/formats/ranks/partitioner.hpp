// ZeroRedundancyOptimizer and FairScale's OSS assign each parameter to the rank with the fewest elements so
// far. ZeroRedundancyOptimizer takes each group largest first; OSS takes it in the given order, and counts a
// frozen parameter as one element. The files record none of this, so the assignment has to be repeated.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "pytorch/optimizer_state.hpp"
#include "tensor/rank_loads.hpp"

namespace ckpt {

/// The parameter groups that each rank saved, by rank. All ranks have the same number of groups.
using OptimizerShards = std::vector<Groups>;

/// Repeats the assignment of parameters to ranks, and finds each parameter's slot in the ranks' saved state.
class Partitioner {
 public:
  explicit Partitioner(const OptimizerShards& shards);

  /// The slot that the group's next parameter went to; null if the rank that is next has no slot left.
  [[nodiscard]] const Slot* next(std::size_t group) const;

  /// Assigns a parameter of `load` elements to that slot.
  void assign(std::size_t group, std::int64_t load);
  /// Undoes the last assign().
  void undo();

 private:
  const OptimizerShards* shards_;
  RankLoads loads_;
  std::vector<std::vector<std::size_t>> assigned_;              // by rank and group
  std::vector<std::pair<RankLoads::Move, std::size_t>> moves_;  // each with its group
};

/// How many slots each group has over all ranks.
[[nodiscard]] std::vector<std::size_t> group_sizes(const OptimizerShards& shards);

/// One interpretation of the files: each group's slots, in the order in which the user gave the parameters.
using Assignment = std::vector<std::vector<Slot>>;

}  // namespace ckpt
