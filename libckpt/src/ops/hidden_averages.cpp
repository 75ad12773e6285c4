#include "ops/hidden_averages.hpp"

#include <algorithm>
#include <map>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "pytorch/inner_averages.hpp"
#include "pytorch/roles.hpp"
#include "pytorch/slot_matching.hpp"
#include "tensor/source.hpp"
#include "tree/paths.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

/// By the model's keys.
using Averages = std::map<std::string, Value>;

/// A weight that is tied to an averaged one gets that average too, since trainers keep one for both.
Value with_averages(Checkpoint& checkpoint, Value weights, Averages averages,
                    const std::function<bool(const std::string&)>& keeps) {
  std::vector<NamedTensor> tensors;
  for (const auto& [key, average] : averages) tensors.push_back({key, weights.at(key).tensor()});
  const std::size_t averaged = tensors.size();
  for (const auto& [key, value] : weights.dict()) {
    if (value.is(Kind::tensor) && !averages.contains(key.text()))
      tensors.push_back({key.text(), value.tensor()});
  }
  const std::vector<std::size_t> firsts = first_of_ties(tensors);
  for (std::size_t index = averaged; index < tensors.size(); ++index) {
    if (firsts[index] < averaged)
      averages.emplace(tensors[index].name, averages.at(tensors[firsts[index]].name));
  }

  const Value result = weights.dict().ordered ? checkpoint.tree.ordered_dict() : checkpoint.tree.dict();
  result.dict().attributes = weights.dict().attributes;
  Names unaveraged;
  for (const auto& [key, value] : weights.dict()) {
    if (!keeps(key.text())) continue;
    const auto average = averages.find(key.text());
    if (average == averages.end()) unaveraged.push_back(key.text());
    result.dict().set(key, average == averages.end() ? value : average->second);
  }
  if (!unaveraged.empty())
    checkpoint.note("the EMA weights lack these entries, so they were copied from the model: " +
                    list_some(unaveraged));
  return result;
}

Value with_inner_averages(Checkpoint& checkpoint, Value weights, const std::vector<InnerAverage>& found) {
  Averages averages;
  Names leads;
  for (const InnerAverage& inner : found) {
    leads.push_back(inner.lead + '*');
    if (inner.is_alone && found.size() > 1)
      ambiguous({{Action::exclude, "as a separate step, to drop the others"}},
                "the state dict holds the averaged (EMA) weights of several models, such as {}",
                leads.back());
    for (const auto& [original, key] : inner.keys) {
      if (!averages.emplace(original, weights.at(key)).second)
        ambiguous({{Action::exclude, "as a separate step, to drop all but one"}},
                  "the state dict holds several averages of \"{}\": {}", original, list_some(leads));
    }
  }
  checkpoint.note("took the EMA weights from the keys " + list_some(leads));
  if (found.front().is_alone) {
    const Value plain = checkpoint.tree.ordered_dict();
    for (const auto& [name, key] : found.front().keys) checkpoint.tree.set(plain, name, weights.at(key));
    return plain;
  }
  return with_averages(checkpoint, weights, std::move(averages), [&](const std::string& key) {
    return std::ranges::none_of(found,
                                [&](const InnerAverage& inner) { return key.starts_with(inner.lead); });
  });
}

std::map<std::string, Value> shadow_lists(Value root) {
  std::map<std::string, Value> lists;
  walk(root, [&](const Visit& at) {
    if (at.label == "shadow_params" && at.value.is_sequence() && !at.value.items().empty())
      lists.emplace(at.path, at.value);
    return !at.internal && !is_tensor_like(at.value);
  });
  return lists;
}

/// The list has the parameters in the model's order, as an optimizer with one group does.
Value with_shadow_parameters(Checkpoint& checkpoint, Value weights, const std::string& path, Value list) {
  Groups groups(1);
  for (const Value average : list.items())
    groups.front().slots.push_back({.state = average, .shape = average.tensor().shape()});
  const Provenance& provenance = *checkpoint.provenance;
  try {
    name_slots(groups, weights, provenance.buffer_names, provenance.given_parameters);
  } catch (const Error& error) {
    Remedies remedies = error.remedies();
    std::erase_if(remedies, [](const Remedy& remedy) { return remedy.action == Action::weights_only; });
    throw with_context(
        with_remedies(error, std::move(remedies)), {},
        fmt::format("{} lists the EMA weights by position, as an optimizer with one group does", path));
  }
  Averages averages;
  for (const Slot& slot : groups.front().slots) averages.emplace(slot.name, slot.state);
  checkpoint.note(
      fmt::format("took the EMA weights from {}{}", path,
                  provenance.given_parameters ? "" : ", which is assumed to list them in the model's order"));
  return with_averages(checkpoint, weights, std::move(averages),
                       [](const std::string& /*key*/) { return true; });
}

}  // namespace

bool has_hidden_average(Value root, std::string_view at) {
  Tree scratch;
  return !shadow_lists(root).empty() ||
         !find_inner_averages(state_dict_of(scratch, choose_weights(root, /*averaged=*/false, at))).empty();
}

std::optional<Value> with_hidden_average(Checkpoint& checkpoint, std::string_view at) {
  const Value weights =
      state_dict_of(checkpoint.tree, choose_weights(checkpoint.root, /*averaged=*/false, at));
  if (const std::vector<InnerAverage> found = find_inner_averages(weights); !found.empty())
    return with_inner_averages(checkpoint, weights, found);

  std::map<std::string, Value> lists = shadow_lists(value_at(checkpoint.root, at));
  if (lists.empty()) lists = shadow_lists(checkpoint.root);
  if (lists.empty()) return std::nullopt;
  if (lists.size() > 1)
    ambiguous({{Action::exclude, "as a separate step, to drop all but one"}},
              "the checkpoint holds {} lists of averaged (EMA) weights, such as {} and {}", lists.size(),
              lists.begin()->first, lists.rbegin()->first);
  return with_shadow_parameters(checkpoint, weights, lists.begin()->first, lists.begin()->second);
}

}  // namespace ckpt
