#pragma once

#include <cstddef>
#include <cstdint>
#include <set>
#include <utility>

#include "base/bytes.hpp"

namespace ckpt {

/// Gives each load to the rank that has the least so far. The lowest rank wins a tie.
class RankLoads {
 public:
  struct Move {
    std::size_t rank;
    std::int64_t load_before;
    std::int64_t load_after;
  };

  explicit RankLoads(std::size_t ranks) {
    for (std::size_t rank = 0; rank < ranks; ++rank) turns_.emplace(0, rank);
  }

  [[nodiscard]] std::size_t next_rank() const { return turns_.begin()->second; }

  Move give(std::int64_t load) {
    const auto [before, rank] = *turns_.begin();
    const Move move{rank, before, checked_add(before, load)};
    turns_.erase(turns_.begin());
    turns_.emplace(move.load_after, rank);
    return move;
  }

  /// Takes back the latest move that still stands.
  void undo(const Move& move) {
    turns_.erase({move.load_after, move.rank});
    turns_.emplace(move.load_before, move.rank);
  }

 private:
  std::set<std::pair<std::int64_t, std::size_t>> turns_;  // (load, rank)
};

}  // namespace ckpt
