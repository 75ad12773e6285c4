#include "formats/ranks/dealer.hpp"

#include "io/bytes.hpp"

namespace ckpt {

Dealer::Dealer(const Hands& hands)
    : hands_(&hands), dealt_(hands.size(), std::vector<std::size_t>(hands.front().size())) {
  for (std::size_t rank = 0; rank < hands.size(); ++rank) turns_.emplace(0, rank);
}

const Slot* Dealer::next(std::size_t group) const {
  const std::size_t rank = turns_.begin()->second;
  const std::vector<Slot>& slots = (*hands_)[rank][group].slots;
  return dealt_[rank][group] < slots.size() ? &slots[dealt_[rank][group]] : nullptr;
}

void Dealer::deal(std::size_t group, std::int64_t load) {
  const auto [before, rank] = *turns_.begin();
  const Move& move = moves_.emplace_back(Move{rank, group, before, checked_add(before, load)});
  turns_.erase(turns_.begin());
  turns_.emplace(move.load_after, rank);
  ++dealt_[rank][group];
}

void Dealer::undo() {
  const Move move = moves_.back();
  moves_.pop_back();
  turns_.erase({move.load_after, move.rank});
  turns_.emplace(move.load_before, move.rank);
  --dealt_[move.rank][move.group];
}

std::vector<std::size_t> group_sizes(const Hands& hands) {
  std::vector<std::size_t> sizes(hands.front().size());
  for (const Groups& groups : hands) {
    for (std::size_t group = 0; group < groups.size(); ++group) sizes[group] += groups[group].slots.size();
  }
  return sizes;
}

}  // namespace ckpt
