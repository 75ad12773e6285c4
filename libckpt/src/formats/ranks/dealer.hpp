// ZeroRedundancyOptimizer and FairScale's OSS deal whole parameters to ranks, and both give the next one to
// the rank with the fewest elements so far. The first deals each group largest first; OSS deals it as given,
// and counts a frozen parameter as one element. The files record none of this, so the deal has to be played
// again.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "pytorch/optimizer_state.hpp"
#include "tensor/rank_loads.hpp"

namespace ckpt {

/// Each rank's own groups. All ranks have as many.
using Hands = std::vector<Groups>;

/// Plays the deal against what the ranks hold.
class Dealer {
 public:
  explicit Dealer(const Hands& hands);

  /// The slot that the group's next parameter went to; null if the rank whose turn it is has no more.
  [[nodiscard]] const Slot* next(std::size_t group) const;

  /// Deals that slot a parameter of `load` elements.
  void deal(std::size_t group, std::int64_t load);
  /// Takes the last one back.
  void undo();

 private:
  const Hands* hands_;
  RankLoads loads_;
  std::vector<std::vector<std::size_t>> dealt_;                 // by rank and group
  std::vector<std::pair<RankLoads::Move, std::size_t>> moves_;  // each with its group
};

/// How many slots each group has over all ranks.
[[nodiscard]] std::vector<std::size_t> group_sizes(const Hands& hands);

/// One way to read the files: each group's slots in the order that the user gave the parameters.
using Assignment = std::vector<std::vector<Slot>>;

}  // namespace ckpt
