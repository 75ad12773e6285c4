#include "pytorch/optimizer_state.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "base/bytes.hpp"
#include "base/crc.hpp"
#include "base/fail.hpp"
#include "tensor/numbers.hpp"
#include "tensor/source.hpp"
#include "tree/scalar.hpp"

namespace ckpt {
namespace {

// State of torch.optim's own optimizers that always has its parameter's shape.
constexpr auto kMoments = std::to_array<std::string_view>(
    {"exp_avg", "momentum_buffer", "square_avg", "sum", "exp_avg_sq", "prev", "ax", "variance"});

/// GaLore, APOLLO and their kin keep the moments of a low-rank projection of the gradient.
bool is_projected(Value state, Value group) {
  const auto names_projection = [](const Dict::Entry& entry) {
    return entry.key.is(Kind::string) && entry.key.text().find("proj") != std::string::npos;
  };
  return group.get("rank").is(Kind::integer) ||
         (state.mapping() != nullptr && std::ranges::any_of(state.dict(), names_projection));
}

std::optional<Shape> parameter_shape(Value state) {
  for (const std::string_view name : kMoments) {
    if (const Value moment = state.get(name); moment.is(Kind::tensor)) return moment.tensor().shape();
  }
  // Adafactor keeps a mean over the rows and one over the columns, in torch and in transformers.
  for (const auto& [rows, columns] :
       {std::pair("row_var", "col_var"), std::pair("exp_avg_sq_row", "exp_avg_sq_col")}) {
    if (!state.get(rows).is(Kind::tensor) || !state.get(columns).is(Kind::tensor)) continue;
    Shape shape = state.at(rows).tensor().shape();
    const Shape& across = state.at(columns).tensor().shape();
    if (shape.empty() || across.empty()) return std::nullopt;
    if (state.get("row_var").is(Kind::tensor)) shape.pop_back();
    shape.push_back(across.back());
    return shape;
  }
  // For an unknown optimizer, use the shape of its tensors if they all agree. That excludes quantized state;
  // LBFGS's flat state is excluded by its `n_iter`.
  std::set<Shape> shapes;
  if (state.mapping() == nullptr || !state.get("n_iter").is_none()) return std::nullopt;
  for (const auto& [key, value] : state.dict()) {
    if (value.is(Kind::tensor) && !value.tensor().shape().empty()) shapes.insert(value.tensor().shape());
  }
  return shapes.size() == 1 ? std::optional(*shapes.begin()) : std::nullopt;
}

}  // namespace

bool is_moment_name(std::string_view name) {
  return name.find("exp_avg") != std::string_view::npos || name == "square_avg" || name == "acc_delta" ||
         name == "momentum_buffer" || name == "grad_avg" || name == "exp_inf";
}

bool is_optimizer_state(Value value) {
  const Value groups = value.get("param_groups");
  return value.mapping() != nullptr && value.get("state").mapping() != nullptr && groups.is_sequence() &&
         std::ranges::all_of(groups.items(), [](Value group) {
           return group.mapping() != nullptr && group.get("params").is_sequence();
         });
}

bool is_flat_optimizer_state(Value value) {
  if (value.mapping() == nullptr) return false;
  bool has_group = false;
  for (const auto& [key, entry] : value.dict()) {
    if (!key.is(Kind::string) || name_in_flat_key(key.text()).empty()) return false;
    has_group = has_group || key.text().starts_with("param_groups.");
  }
  return has_group;
}

std::string_view name_in_flat_key(std::string_view key) {
  if (!key.starts_with("state.") && !key.starts_with("param_groups.")) return {};
  key.remove_prefix(key.find('.') + 1);
  return key.substr(0, key.find('.') == std::string_view::npos ? 0 : key.rfind('.'));
}

Names names_in_optimizer(Value optimizer) {
  Names names;
  std::set<std::string_view> seen;
  const auto add = [&](std::string_view name) {
    if (seen.insert(name).second) names.emplace_back(name);
  };
  if (!is_optimizer_state(optimizer)) {
    for (const auto& [key, value] : optimizer.dict()) add(name_in_flat_key(key.text()));
    return names;
  }
  for (const Value group : optimizer.at("param_groups").items()) {
    for (const Value list : {group.get("params"), group.get("param_names")}) {
      if (!list.is_sequence()) continue;
      for (const Value name : list.items()) {
        if (name.is(Kind::string)) add(name.text());
      }
    }
  }
  for (const auto& [key, state] : optimizer.at("state").dict()) {
    if (key.is(Kind::string)) add(key.text());
  }
  return names;
}

Value state_at(Value optimizer, std::size_t group, std::size_t position) {
  const Value* state =
      optimizer.at("state").dict().find(optimizer.at("param_groups").at(group).at("params").at(position));
  return state != nullptr ? *state : Value();
}

std::optional<std::int64_t> step_of(Value state) {
  const std::optional<double> step = scalar_of(state.get("step"));
  return step && std::abs(*step) < 1e18 ? std::optional(static_cast<std::int64_t>(*step)) : std::nullopt;
}

Groups read_groups(Value optimizer) {
  const Dict& states = optimizer.at("state").dict();
  Groups groups;
  std::size_t used_states = 0;
  for (const Value saved : optimizer.at("param_groups").items()) {
    Group& group = groups.emplace_back(Group{.settings = saved});
    const std::vector<Value>& keys = saved.at("params").items();
    const Value names = saved.get("param_names");
    const bool has_names = names.is_sequence() && names.items().size() == keys.size();
    for (std::size_t index = 0; index < keys.size(); ++index) {
      Slot& slot = group.slots.emplace_back();
      const Value name = has_names && !keys[index].is(Kind::string) ? names.items()[index] : keys[index];
      if (name.is(Kind::string)) slot.name = name.text();
      if (const Value* state = states.find(keys[index])) {
        slot.state = *state;
        if (!is_projected(*state, saved)) slot.shape = parameter_shape(*state);
        ++used_states;
      }
    }
  }
  if (used_states < states.size()) {
    corrupt("the optimizer has state for {} parameters, but its parameter groups list only {} of them",
            states.size(), used_states);
  }
  return groups;
}

void name_in_order(Groups& groups, const Names& names) {
  std::vector<Slot*> slots;
  for (Group& group : groups) {
    for (Slot& slot : group.slots) slots.push_back(&slot);
  }
  if (slots.size() != names.size()) return;
  for (std::size_t index = 0; index < names.size(); ++index) slots[index]->name = names[index];
}

void write_groups(Tree& tree, Value optimizer, const Groups& groups, KeyedBy keys) {
  const Value states = tree.dict();
  const Value saved_groups = tree.list();
  std::int64_t position = 0;
  for (const Group& group : groups) {
    const Value listed = tree.list();
    const Value names = tree.list();
    for (const Slot& slot : group.slots) {
      const Value key = keys == KeyedBy::name ? tree.string(slot.name) : Value::integer(position++);
      listed.items().push_back(key);
      if (!slot.name.empty()) names.items().push_back(tree.string(slot.name));
      if (!slot.state.is_none()) states.dict().set(key, slot.state);
    }
    const Value saved = saved_groups.items().emplace_back(tree.dict());
    if (!group.settings.is_none()) {
      for (const auto& [key, value] : group.settings.dict()) {
        const bool is_renewed = key.is_string("param_names") && names.items().size() == listed.items().size();
        saved.dict().set(key, is_renewed ? names : value);
      }
    }
    tree.set(saved, "params", listed);
  }
  tree.set(optimizer, "state", states);
  tree.set(optimizer, "param_groups", saved_groups);
}

Value own_copy(Tree& tree, Value scalar) {
  if (!scalar.is(Kind::tensor)) return tree.copy(scalar);
  const Tensor& tensor = scalar.tensor();
  if (tensor.numel() > 1)
    unsupported("the optimizer's step count has {} elements instead of one", tensor.numel());
  const std::string bytes = tensor.read_all();
  // The copy has a checksum if its original had one, since it has just been verified against that.
  std::vector<const Storage*> storages;
  tensor.source().list_storages(storages);
  const auto crc = std::ranges::all_of(storages, &Storage::has_checksum)
                       ? std::optional(crc_of(bytes_of(bytes)))
                       : std::nullopt;
  return tree.tensor(contiguous_tensor(tensor.dtype(), tensor.shape(),
                                       std::make_shared<Storage>(memory_source({}, bytes), crc)));
}

bool shares_step_counts(Value optimizer) {
  std::set<std::pair<const Storage*, std::int64_t>> places;
  for (const auto& [key, state] : optimizer.at("state").dict()) {
    const Value step = state.get("step");
    const View* view = step.is(Kind::tensor) && step.tensor().numel() == 1 ? view_of(step.tensor()) : nullptr;
    if (view != nullptr && !places.emplace(view->storage.get(), view->offset).second) return true;
  }
  return false;
}

void separate_step_counts(Tree& tree, Value optimizer) {
  if (!shares_step_counts(optimizer)) return;
  for (const auto& [key, state] : optimizer.at("state").dict()) {
    const Value step = state.get("step");
    if (step.is(Kind::tensor) && step.tensor().numel() == 1) tree.set(state, "step", own_copy(tree, step));
  }
}

bool is_keyed_by_name(Value optimizer) {
  if (!is_optimizer_state(optimizer)) return true;
  return std::ranges::any_of(optimizer.at("param_groups").items(), [](Value group) {
    return !group.at("params").items().empty() && group.at("params").at(0).is(Kind::string);
  });
}

Names slot_names(const Groups& groups) {
  Names names;
  for (const Group& group : groups)
    std::ranges::transform(group.slots, std::back_inserter(names), &Slot::name);
  return names;
}

bool all_named(const Groups& groups) {
  return std::ranges::all_of(groups, [](const Group& group) {
    return std::ranges::none_of(group.slots, [](const Slot& slot) { return slot.name.empty(); });
  });
}

}  // namespace ckpt
