#include "formats/ranks/spread_optimizer.hpp"

#include <algorithm>
#include <ranges>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "formats/ranks/agreement.hpp"
#include "pytorch/optimizer_state.hpp"
#include "pytorch/slot_matching.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

bool holds_state(const Slot& slot) {
  return slot.state.mapping() != nullptr && !slot.state.dict().empty();
}

std::string samples_in(Value state) {
  std::string samples;
  for (const NamedTensor& named : list_tensors(state)) samples += sample_of(named.tensor);
  return samples;
}

}  // namespace

bool join_spread_optimizer(const PerRank& optimizers, Value weights, Value place, Checkpoint& out) {
  if (weights.is_none() || std::ranges::any_of(optimizers.values, &Value::is_none)) return false;
  Groups joined = read_groups(optimizers.values.front());
  // As partitions, the ranks' lists together could not be longer than the model's.
  if (slot_names(joined).size() * optimizers.values.size() <= parameter_candidates(weights).size())
    return false;

  bool is_spread = false;
  for (const Value optimizer : optimizers.values | std::views::drop(1)) {
    const Groups own = read_groups(optimizer);
    const auto size_of = [](const Group& group) { return group.slots.size(); };
    if (!std::ranges::equal(own, joined, {}, size_of, size_of)) return false;
    for (std::size_t group = 0; group < own.size(); ++group) {
      for (std::size_t index = 0; index < own[group].slots.size(); ++index) {
        const Slot& slot = own[group].slots[index];
        Slot& known = joined[group].slots[index];
        if (!holds_state(slot)) continue;
        if (holds_state(known) && samples_in(known.state) != samples_in(slot.state)) return false;
        is_spread = is_spread || !holds_state(known);
        known = slot;
      }
    }
  }
  if (!is_spread) return false;
  for (std::size_t group = 0; group < joined.size(); ++group)
    require_same_settings(optimizers.at("param_groups").at(group));
  if (!std::ranges::all_of(joined,
                           [](const Group& group) { return std::ranges::all_of(group.slots, holds_state); }))
    add_doubt(out, Doubt::Kind::partial,
              "each rank saved the optimizer state of some parameters, and no file has that of the others, "
              "so a rank's file is missing unless those were frozen");
  write_groups(out.tree, place, joined,
               is_keyed_by_name(optimizers.values.front()) ? KeyedBy::name : KeyedBy::position);
  return true;
}

}  // namespace ckpt
