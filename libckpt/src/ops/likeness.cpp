#include "ops/likeness.hpp"

#include <algorithm>
#include <map>
#include <set>

#include <fmt/ranges.h>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "pytorch/name_fitting.hpp"
#include "pytorch/names.hpp"
#include "pytorch/roles.hpp"
#include "tree/paths.hpp"

namespace ckpt {
namespace {

constexpr std::size_t kMostKeysListed = 8;

std::string shape_or_kind(Value value) {
  return value.is(Kind::tensor) ? shape_text(value.tensor().shape()) : "no tensor";
}

Value plain_model(Tree& tree, const Checkpoint& model) {
  const Value saved =
      in_file(model.origin.name, [&] { return state_dict_of(tree, choose_weights(model.root)); });
  const Unwrapping bare = Unwrapping::of(keys_of(saved));
  const Value plain = tree.dict();
  for (const auto& [key, value] : saved.dict()) tree.set(plain, bare(key.text()), value);
  return plain;
}

Names keys_absent_from(Value others, Value own) {
  Names keys = keys_of(own);
  std::erase_if(keys, [&](const std::string& key) { return others.dict().contains(key); });
  return keys;
}

std::size_t count_shared(const Names& keys, const Unwrapping& bare, Value model) {
  return static_cast<std::size_t>(
      std::ranges::count_if(keys, [&](const std::string& key) { return model.dict().contains(bare(key)); }));
}

/// The submodules that have the most of the model's keys, if that is more than `shared`.
Names submodules_like(const Names& keys, Value model, std::size_t shared) {
  const Unwrapping bare = Unwrapping::of(keys);
  std::map<std::string, std::size_t> counts;
  std::size_t most = std::max(shared, model.dict().size() / 2) + 1;
  for (const std::string& key : keys) {
    const std::string name = bare(key);
    for (std::size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
      if (model.dict().contains(name.substr(dot + 1))) most = std::max(most, ++counts[name.substr(0, dot)]);
    }
  }
  Names names;
  for (const auto& [name, count] : counts) {
    if (count == most && names.size() < 3) names.push_back(name);
  }
  return names;
}

/// The widest glob that matches this key, and none of the model's.
std::string glob_for_extra(const std::string& key, Value model) {
  const Names keys = keys_of(model);
  for (std::size_t dot = key.find('.'); dot != std::string::npos; dot = key.find('.', dot + 1)) {
    const std::string module = key.substr(0, dot + 1);
    if (std::ranges::none_of(keys, [&](const std::string& own) { return own.starts_with(module); }))
      return escaped_for_glob(module) + '*';
  }
  return escaped_for_glob(key);
}

/// The one step that brings the weights nearest to the model.
Remedies remedies_for_unlikeness(Value weights, Value model, const std::string& model_name,
                                 bool has_only_extras) {
  if (has_only_extras)
    return {{Action::exclude, "to drop keys that the model lacks",
             glob_for_extra(keys_absent_from(model, weights).front(), model)}};
  const Names keys = keys_of(weights);
  const std::size_t shared = keys.size() - keys_absent_from(model, weights).size();
  const std::size_t unwrapped = count_shared(keys, Unwrapping::of(keys), model);
  if (count_shared(keys, {std::string::npos, /*inner_modules=*/true}, model) > std::max(shared, unwrapped))
    return {{Action::strip_anywhere, "to remove the wrappers"}};
  Remedies remedies;
  for (const std::string& name : submodules_like(keys, model, std::max(shared, unwrapped)))
    remedies.push_back({Action::choose_submodule, "to take that module under its own names", name});
  if (!remedies.empty()) return remedies;
  if (unwrapped > shared) return {{Action::strip_prefix, "to remove the wrappers"}};
  const auto partners = fit_names(weights.dict(), model.dict(), Fitting::thorough);
  if (std::cmp_greater(
          std::ranges::count_if(partners, [](const auto& partner) { return partner.has_value(); }), shared))
    return {{Action::rename_like, "to change the prefixes", model_name}};
  if (2 * shared > model.dict().size())
    return {{Action::transfer, "if the tensors that do not fit may come from that model, as they are there",
             model_name}};
  return {};
}

}  // namespace

std::optional<Unlikeness> compare_with_model(Value weights, const Checkpoint& model) {
  Tree scratch;
  const Value wanted = plain_model(scratch, model);
  const Names missing = keys_absent_from(weights, wanted);
  const Names unexpected = keys_absent_from(wanted, weights);
  Names resized;
  for (const auto& [key, value] : wanted.dict()) {
    const Value* own = weights.dict().find(key.text());
    if (own != nullptr && shape_or_kind(*own) != shape_or_kind(value))
      resized.push_back(
          fmt::format("{} is {} instead of {}", key.text(), shape_or_kind(*own), shape_or_kind(value)));
  }

  Names faults;
  for (const auto& [keys, what] :
       {std::pair(&missing, "missing"), {&unexpected, "unexpected"}, {&resized, "of another shape"}}) {
    if (!keys->empty())
      faults.push_back(fmt::format("{} {} ({})", counted(keys->size(), "key is", "keys are"), what,
                                   list_some(*keys, kMostKeysListed)));
  }
  if (faults.empty()) return std::nullopt;
  return Unlikeness{
      fmt::format("the model in {} would not load these weights: {}", model.origin.name,
                  fmt::join(faults, ", and ")),
      remedies_for_unlikeness(weights, wanted, model.origin.name, missing.empty() && resized.empty())};
}

}  // namespace ckpt
