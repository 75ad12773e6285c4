#include "formats/run_parts.hpp"

#include <algorithm>

#include "ckpt/roles.hpp"
#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "pytorch/roles.hpp"
#include "tree/paths.hpp"
#include "tree/substitute.hpp"

namespace ckpt {
namespace {

/// FSDP cleans wrappers out of the model's keys, and not always out of the optimizer's.
void fit_to_weights(Groups& groups, Value optimizer, Value weights) {
  const Names keys = keys_of(weights);
  const Unwrapping bare_key = Unwrapping::of(keys);
  const Unwrapping bare_name = Unwrapping::of(names_in_optimizer(optimizer));
  std::unordered_map<std::string, std::string> by_bare_key;
  for (const std::string& key : keys) by_bare_key.emplace(bare_key(key), key);
  for (Group& group : groups) {
    for (Slot& slot : group.slots) {
      const auto found = by_bare_key.find(bare_name(slot.name));
      if (weights.get(slot.name).is_none() && found != by_bare_key.end()) slot.name = found->second;
      if (!weights.get(slot.name).is(Kind::tensor))
        corrupt("the optimizer lists the parameter \"{}\", which the model lacks", slot.name);
      const Shape& shape = weights.at(slot.name).tensor().shape();
      if (slot.shape.value_or(shape) != shape)
        corrupt("parameter \"{}\" has the shape {}, but its optimizer state has the shape {}", slot.name,
                shape_text(shape), shape_text(*slot.shape));
      slot.shape = shape;
    }
  }
}

Groups optimizer_groups(Value optimizer, Value weights, std::string_view layout) {
  if (!is_optimizer_state(optimizer))
    unsupported(remedies_for_unfit_optimizer(),
                "the optimizer state is flattened, and lacks the parameter groups that {} needs", layout);
  Groups groups = read_groups(optimizer);
  fit_to_weights(groups, optimizer, weights);
  return groups;
}

/// Whether a top-level entry held nothing but the model or the optimizer, which were taken out.
bool is_hollow(Value value, Value taken, int depth = 3) {
  const auto hollow = [&](Value child) { return is_hollow(child, taken, depth - 1); };
  if (value.identity() == taken.identity()) return true;
  if (depth > 0 && value.is(Kind::dict))
    return !value.dict().empty() && std::ranges::all_of(value.dict(), hollow, &Dict::Entry::value);
  return depth > 0 && value.is_sequence() && !value.items().empty() &&
         std::ranges::all_of(value.items(), hollow);
}

}  // namespace

Remedies remedies_for_unfit_optimizer() {
  return {{Action::choose_layout, "to keep the optimizer state as it is", "dcp"},
          {Action::weights_only, "to leave it out"}};
}

RunParts split_run(Checkpoint& checkpoint, std::string_view layout) {
  Tree& tree = checkpoint.tree;
  if (find_parts(checkpoint.root, Role::weights).size() > 1)
    ambiguous(
        {{Action::exclude, "to drop the other models"}, {Action::choose_layout, "to keep them all", "dcp"}},
        "the checkpoint has several models, but the {} layout can hold only one", layout);
  const Part model = choose_weights(checkpoint.root);
  const std::vector<Part> optimizers = find_parts(checkpoint.root, Role::optimizer);
  if (optimizers.size() > 1)
    unsupported(remedies_for_unfit_optimizer(),
                "the checkpoint has {} optimizers, but the {} layout can hold only one", optimizers.size(),
                layout);

  RunParts parts{.weights = state_dict_of(tree, model), .rest = tree.dict()};
  const Value taken = tree.dict();
  Substitutes moved;
  if (!optimizers.empty()) {
    const Value optimizer = optimizers.front().value;
    parts.groups = optimizer_groups(optimizer, parts.weights, layout);
    moved.emplace(optimizer.identity(), taken);
    for (const auto& [key, value] : optimizer.dict()) {
      if (key.is_string("state") || key.is_string("param_groups")) continue;
      const std::string path = join_path(optimizers.front().path, key_text(key));
      unsupported(
          {{Action::choose_layout, "to keep it", "dcp"}, {Action::exclude, "to drop it", glob_for(path)}},
          "the {} layout has no place for the optimizer's entry {}", layout, path);
    }
  }
  const bool weights_are_root = model.path.empty();
  if (!weights_are_root) moved.emplace(model.value.identity(), taken);
  for (const Child& child : children(checkpoint.root)) {
    if (child.internal || (weights_are_root && !parts.weights.get(child.label).is_none())) continue;
    const Value left = substitute(child.value, moved);
    if (!is_hollow(left, taken)) tree.set(parts.rest, child.label, left);
  }
  return parts;
}

}  // namespace ckpt
