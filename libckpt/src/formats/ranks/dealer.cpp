#include "formats/ranks/dealer.hpp"

namespace ckpt {

Dealer::Dealer(const Hands& hands)
    : hands_(&hands),
      loads_(hands.size()),
      dealt_(hands.size(), std::vector<std::size_t>(hands.front().size())) {}

const Slot* Dealer::next(std::size_t group) const {
  const std::size_t rank = loads_.next_rank();
  const std::vector<Slot>& slots = (*hands_)[rank][group].slots;
  return dealt_[rank][group] < slots.size() ? &slots[dealt_[rank][group]] : nullptr;
}

void Dealer::deal(std::size_t group, std::int64_t load) {
  const RankLoads::Move move = loads_.give(load);
  moves_.emplace_back(move, group);
  ++dealt_[move.rank][group];
}

void Dealer::undo() {
  const auto [move, group] = moves_.back();
  moves_.pop_back();
  loads_.undo(move);
  --dealt_[move.rank][group];
}

std::vector<std::size_t> group_sizes(const Hands& hands) {
  std::vector<std::size_t> sizes(hands.front().size());
  for (const Groups& groups : hands) {
    for (std::size_t group = 0; group < groups.size(); ++group) sizes[group] += groups[group].slots.size();
  }
  return sizes;
}

}  // namespace ckpt
