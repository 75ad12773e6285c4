#include "formats/ranks/partitioner.hpp"

namespace ckpt {

Partitioner::Partitioner(const OptimizerShards& shards)
    : shards_(&shards),
      loads_(shards.size()),
      assigned_(shards.size(), std::vector<std::size_t>(shards.front().size())) {}

const Slot* Partitioner::next(std::size_t group) const {
  const std::size_t rank = loads_.next_rank();
  const std::vector<Slot>& slots = (*shards_)[rank][group].slots;
  return assigned_[rank][group] < slots.size() ? &slots[assigned_[rank][group]] : nullptr;
}

void Partitioner::assign(std::size_t group, std::int64_t load) {
  const RankLoads::Move move = loads_.give(load);
  moves_.emplace_back(move, group);
  ++assigned_[move.rank][group];
}

void Partitioner::undo() {
  const auto [move, group] = moves_.back();
  moves_.pop_back();
  loads_.undo(move);
  --assigned_[move.rank][group];
}

std::vector<std::size_t> group_sizes(const OptimizerShards& shards) {
  std::vector<std::size_t> sizes(shards.front().size());
  for (const Groups& groups : shards) {
    for (std::size_t group = 0; group < groups.size(); ++group) sizes[group] += groups[group].slots.size();
  }
  return sizes;
}

}  // namespace ckpt
