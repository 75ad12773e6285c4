#include "formats/deepspeed/round_robin.hpp"

#include <algorithm>
#include <unordered_map>

namespace ckpt::deepspeed {
namespace {

/// Whether the slots have the names of each list, as far as they have them at all, in that list's order.
bool agrees_with(std::span<const Slot> slots, std::span<const Names> lists) {
  std::unordered_map<std::string_view, std::size_t> positions;
  for (const Slot& slot : slots) positions.emplace(slot.name, positions.size());
  return std::ranges::all_of(lists, [&](const Names& names) {
    std::vector<std::size_t> found;
    for (const std::string& name : names) {
      if (const auto position = positions.find(name); position != positions.end())
        found.push_back(position->second);
    }
    return std::ranges::is_sorted(found);
  });
}

}  // namespace

void undo_round_robin(std::span<Slot> slots, std::size_t ranks) {
  std::vector<Slot> reordered(slots.begin(), slots.end());
  auto next = reordered.begin();
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    for (std::size_t index = rank; index < slots.size(); index += ranks) slots[index] = std::move(*next++);
  }
}

bool guess_round_robin(std::span<Slot> slots, std::size_t ranks, std::span<const Names> evidence,
                       const Names& model_order) {
  std::vector<Slot> undone(slots.begin(), slots.end());
  undo_round_robin(undone, ranks);
  if (std::ranges::equal(slots, undone, {}, &Slot::name, &Slot::name)) return true;
  for (const std::span<const Names> lists : {evidence, std::span(&model_order, 1)}) {
    const bool was_reordered = agrees_with(undone, lists);
    if (was_reordered == agrees_with(slots, lists)) continue;
    if (was_reordered) std::ranges::move(undone, slots.begin());
    return true;
  }
  return false;
}

}  // namespace ckpt::deepspeed
