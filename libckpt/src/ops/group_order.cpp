#include "ops/group_order.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include <fmt/ranges.h>

#include "tree/provenance.hpp"

namespace ckpt {
namespace {

std::vector<Value> states_of(const Groups& groups) {
  std::vector<Value> states;
  for (const Group& group : groups) {
    for (const Slot& slot : group.slots) {
      if (slot.state.mapping() != nullptr && !slot.state.dict().empty()) states.push_back(slot.state);
    }
  }
  return states;
}

bool has_step_and_more(Value state) {
  return state.dict().size() > 1 && state.dict().contains("step");
}

/// PyTorch's optimizers create `step` as the first key. FSDP rebuilds a flat parameter's state with sorted
/// keys, and with tensors before scalars.
bool has_step_first(Value state) {
  return has_step_and_more(state) && state.dict().begin()->key.is_string("step");
}

bool has_keys_as_fsdp_sorts_them(Value state) {
  return has_step_and_more(state) && !has_step_first(state) &&
         std::ranges::is_sorted(state.dict(), {}, [](const Dict::Entry& entry) {
           const bool is_scalar = !entry.value.is(Kind::tensor) || entry.value.tensor().shape().empty();
           return std::pair(is_scalar, entry.key.is(Kind::string) ? entry.key.text() : "");
         });
}

/// With `use_orig_params`, FSDP keeps the script's order in the groups, and sorts the state by name.
bool has_state_sorted_apart_from_groups(Value optimizer, const Groups& groups) {
  const Names keys = keys_of(optimizer.at("state"));
  Names listed = slot_names(groups);
  std::erase_if(listed,
                [&](const std::string& name) { return !optimizer.at("state").dict().contains(name); });
  return std::ranges::is_sorted(keys) && keys != listed;
}

/// Whether FSDP could have produced this order. Wherever the order jumps back in the model, all parameters of
/// one module must follow, and those modules must come in the model's order.
bool could_be_by_wrapped_module(const std::vector<Slot>& slots, const Positions& positions) {
  std::set<std::string_view> earlier;
  std::size_t last_start = 0;
  for (std::size_t index = 1; index < slots.size(); ++index) {
    earlier.insert(slots[index - 1].name);
    const std::string& name = slots[index].name;
    std::size_t start = positions.at(name);
    if (start > positions.at(slots[index - 1].name)) continue;
    std::string_view module;
    for (std::size_t dot = name.find('.'); dot != std::string::npos && module.empty();
         dot = name.find('.', dot + 1)) {
      const std::string_view prefix = std::string_view(name).substr(0, dot + 1);
      if (const auto seen = earlier.lower_bound(prefix); seen == earlier.end() || !seen->starts_with(prefix))
        module = prefix;
    }
    for (std::size_t next = index; next < slots.size() && slots[next].name.starts_with(module); ++next)
      start = std::min(start, positions.at(slots[next].name));
    if (module.empty() || std::exchange(last_start, start) > start) return false;
  }
  return true;
}

}  // namespace

GroupOrder who_ordered(Value optimizer, const Groups& groups, const Positions* positions,
                       const Checkpoint& checkpoint) {
  const std::vector<Value> states = states_of(groups);
  if (states.empty()) return GroupOrder::user;  // there is nothing to pair wrongly
  if (checkpoint.provenance->group_order != GroupOrder::unknown) return checkpoint.provenance->group_order;
  if (std::ranges::all_of(states, has_step_first)) return GroupOrder::user;
  const bool is_fsdps = std::ranges::all_of(states, has_keys_as_fsdp_sorts_them);
  // Another tool may have reordered the keys of a single file, but only FSDP shares one `step` among
  // parameters.
  const bool is_surely_fsdps = is_fsdps && (checkpoint.origin.world_size || shares_step_counts(optimizer));
  if (positions == nullptr) return is_surely_fsdps ? GroupOrder::unknown : GroupOrder::user;
  const bool fits_wrapping = std::ranges::all_of(
      groups, [&](const Group& group) { return could_be_by_wrapped_module(group.slots, *positions); });
  if (is_fsdps) return fits_wrapping && is_surely_fsdps ? GroupOrder::wrapper : GroupOrder::unknown;
  return fits_wrapping && !has_state_sorted_apart_from_groups(optimizer, groups) ? GroupOrder::unknown
                                                                                 : GroupOrder::user;
}

void mark_order_as_settled(const Groups& groups) {
  for (const Value state : states_of(groups)) {
    std::vector<Dict::Entry> entries(state.dict().begin(), state.dict().end());
    std::ranges::stable_partition(entries,
                                  [](const Dict::Entry& entry) { return entry.key.is_string("step"); });
    state.dict().assign(entries);
  }
}

bool needs_arranging(Value optimizer, const Checkpoint& checkpoint) {
  if (!is_optimizer_state(optimizer)) return false;
  return checkpoint.provenance->group_order == GroupOrder::wrapper ||
         (checkpoint.provenance->group_order == GroupOrder::unknown && is_keyed_by_name(optimizer)) ||
         shares_step_counts(optimizer);
}

}  // namespace ckpt
