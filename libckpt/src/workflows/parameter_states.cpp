#include "workflows/parameter_states.hpp"

#include <algorithm>
#include <set>

#include "ckpt/roles.hpp"
#include "ckpt/walk.hpp"

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "pytorch/optimizer_state.hpp"
#include "tensor/lost.hpp"
#include "tree/paths.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

bool is_lost_entry(Value value) {
  return value.is(Kind::tensor) && is_lost_value(value.tensor());
}

/// Unlike find_parts(), this also finds an optimizer whose parameter groups are lost.
std::vector<Part> find_damaged_optimizers(Value root) {
  std::vector<Part> optimizers;
  walk(root, [&](const Visit& at) {
    const bool is_optimizer = is_flat_optimizer_state(at.value) ||
                              (at.value.mapping() != nullptr && at.value.get("state").mapping() != nullptr &&
                               !at.value.get("param_groups").is_none());
    if (is_optimizer) optimizers.push_back({Role::optimizer, at.path, at.value});
    return !is_optimizer;
  });
  return optimizers;
}

/// By the identity of each parameter's state.
std::unordered_map<const void*, std::string> names_of_states(Value optimizer, const Names& recorded) {
  Groups groups;
  if (is_optimizer_state(optimizer)) std::ignore = damage_in([&] { groups = read_groups(optimizer); });
  if (!all_named(groups)) name_in_order(groups, recorded);
  std::unordered_map<const void*, std::string> names;
  for (const Group& group : groups) {
    for (const Slot& slot : group.slots) names.emplace(slot.state.identity(), slot.name);
  }
  return names;
}

bool is_in_order_of_a_model(const std::vector<Value>& keys, Value root) {
  return std::ranges::any_of(find_parts(root, Role::weights), [&](const Part& model) {
    auto next = keys.begin();
    for (const std::string& name : keys_of(model.value)) {
      if (next != keys.end() && next->is_string(name)) ++next;
    }
    return next == keys.end();
  });
}

/// The parameters that have state and are in no other group. None unless that settles one group's list.
Value list_from_state(Value optimizer, Checkpoint& checkpoint, ParameterOrder order) {
  std::set<std::string> listed;
  int lost_lists = 0;
  for (const Value group : optimizer.at("param_groups").items()) {
    if (const Value list = group.get("params"); list.is_sequence()) {
      std::ranges::transform(list.items(), std::inserter(listed, listed.end()),
                             [](Value key) { return key_text(key); });
    } else {
      ++lost_lists;
    }
  }
  std::vector<Value> keys;
  std::set<std::int64_t> positions;
  for (const auto& [key, state] : optimizer.at("state").dict()) {
    if (listed.contains(key_text(key))) continue;
    keys.push_back(key);
    if (const std::optional<std::int64_t> position = parse_number(key_text(key))) positions.insert(*position);
  }
  if (lost_lists > 1 || keys.empty()) return {};
  if (positions.size() == keys.size()) {
    std::ranges::transform(positions, keys.begin(), Value::integer);
  } else if (order == ParameterOrder::automatic && !is_in_order_of_a_model(keys, checkpoint.root)) {
    return {};
  }
  return checkpoint.tree.list(std::move(keys));
}

Value list_from_names(const ParameterGroups& given, std::size_t group, Value optimizer, Tree& tree) {
  const Dict& states = optimizer.at("state").dict();
  const bool is_numbered = !states.empty() && parse_number(key_text(states.begin()->key)).has_value();
  std::int64_t position = 0;
  for (std::size_t earlier = 0; earlier < group; ++earlier) position += std::ssize(given[earlier]);
  const Value list = tree.list();
  for (const std::string& name : given[group])
    list.items().push_back(is_numbered ? Value::integer(position++) : tree.string(name));
  return list;
}

/// The DCP reader turns the keys back into numbers only where the groups show that they were.
void number_states(Value optimizer) {
  Dict& states = optimizer.at("state").dict();
  std::vector<Dict::Entry> entries(states.begin(), states.end());
  for (Dict::Entry& entry : entries) {
    if (const std::optional<std::int64_t> position = parse_number(key_text(entry.key)))
      entry.key = Value::integer(*position);
  }
  states.assign(entries);
}

/// The `params` of a group of the optimizer at this path; None if there is none.
Value list_in(const Checkpoint* older, const std::string& path, std::size_t group) {
  if (older == nullptr) return {};
  for (const Part& part : find_parts(older->root, Role::optimizer)) {
    if (part.path == path && is_optimizer_state(part.value) &&
        group < part.value.at("param_groups").items().size())
      return part.value.at("param_groups").at(group).at("params");
  }
  return {};
}

}  // namespace

ParameterStates find_parameter_states(const Checkpoint& checkpoint) {
  ParameterStates states;
  for (const auto& [role, path, optimizer] : find_damaged_optimizers(checkpoint.root)) {
    if (is_flat_optimizer_state(optimizer)) {
      for (const auto& [key, value] : optimizer.dict()) {
        const std::string name(name_in_flat_key(key.text()));
        if (key.text().starts_with("state."))
          states.emplace(join_path(path, key.text()),
                         ParameterState{value, name, join_path(path, "state." + name)});
      }
      continue;
    }
    auto names = names_of_states(optimizer, checkpoint.provenance->parameter_names);
    const std::string inside = join_path(path, "state");
    for (const auto& [key, state] : optimizer.at("state").dict()) {
      const std::string& name = names[state.identity()];
      states.emplace(join_path(inside, key_text(key)),
                     ParameterState{state, name, join_path(inside, name.empty() ? key_text(key) : name)});
    }
  }
  return states;
}

void separate_flat_entries(Checkpoint& checkpoint) {
  for (const Part& part : find_parts(checkpoint.root, Role::optimizer)) {
    if (!is_flat_optimizer_state(part.value)) continue;
    for (const auto& [key, value] : part.value.dict()) {
      if (value.is(Kind::tensor)) part.value.dict().set(key, checkpoint.tree.tensor(value.tensor_object()));
    }
  }
}

bool has_form_of_state(Value older, Value lost) {
  return older.mapping() != nullptr && older.dict().size() == lost.dict().size() &&
         std::ranges::all_of(lost.dict(), [&](const Dict::Entry& entry) {
           const Value* other = older.dict().find(entry.key);
           if (other == nullptr || !entry.value.is(Kind::tensor) || is_lost_entry(entry.value))
             return other != nullptr;
           return other->is(Kind::tensor) && other->tensor().dtype() == entry.value.tensor().dtype() &&
                  other->tensor().shape() == entry.value.tensor().shape();
         });
}

std::vector<Loss> restore_parameter_lists(Checkpoint& checkpoint, const RecoverOptions& options) {
  std::vector<Loss> losses;
  Tree& tree = checkpoint.tree;
  for (const auto& [role, path, optimizer] : find_damaged_optimizers(checkpoint.root)) {
    if (!optimizer.get("param_groups").is_sequence() || is_optimizer_state(optimizer)) continue;
    const std::vector<Value>& groups = optimizer.at("param_groups").items();
    const std::optional<ParameterGroups>& given = options.open.parameters;
    for (std::size_t index = 0; index < groups.size(); ++index) {
      const Value lost = groups[index].get("params");
      if (!is_lost_entry(lost)) continue;
      const std::string where = join_path(path, fmt::format("param_groups/{}/params", index));
      Value list;
      if (given && given->size() == groups.size()) {
        list = list_from_names(*given, index, optimizer, tree);
      } else if (list = tree.copy(list_in(options.fill_from, path, index)); !list.is_none()) {
        losses.push_back({.path = where, .reason = why_lost(lost.tensor()), .filled = true});
      } else if (list = list_from_state(optimizer, checkpoint, options.order); !list.is_none()) {
        losses.push_back({where,
                          why_lost(lost.tensor()) + ", so the group now lists the parameters that have state",
                          {{Action::list_parameters, "if it has frozen parameters too"}}});
      } else {
        checkpoint.warn(
            fmt::format("{} is lost, and no optimizer can load the state without it", where),
            {{Action::list_parameters, "to give each parameter group's keys in optimizer order"}});
        continue;
      }
      tree.set(groups[index], "params", list);
    }
    if (!is_keyed_by_name(optimizer)) number_states(optimizer);
  }
  return losses;
}

}  // namespace ckpt
