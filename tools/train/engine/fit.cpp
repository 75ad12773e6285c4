#include "engine/fit.hpp"

#include <algorithm>
#include <unordered_map>

#include "ckpt/prefix.hpp"
#include "ckpt/roles.hpp"
#include "ckpt/torch.hpp"

#include "base/fail.hpp"
#include "ops/likeness.hpp"
#include "pytorch/names.hpp"
#include "pytorch/roles.hpp"

namespace trainer {
namespace {

ckpt::Names without_counter(ckpt::Names keys) {
  std::erase(keys, std::string(ckpt::average_counter(keys)));
  return keys;
}

Wrappers wrappers_in(const ckpt::Names& keys, ckpt::Value own) {
  const ckpt::Unwrapping leading = ckpt::Unwrapping::of(keys);
  const ckpt::Unwrapping anywhere{leading.leading_modules, /*inner_modules=*/true};
  Wrappers wrappers;
  for (const std::string& key : keys) {
    if (own.dict().contains(key)) continue;
    const bool is_inner = !own.dict().contains(leading(key));
    if (is_inner && !own.dict().contains(anywhere(key))) continue;
    if (wrappers.example.empty() || (is_inner && !wrappers.are_inner)) wrappers.example = key;
    wrappers.are_inner = wrappers.are_inner || is_inner;
    ckpt::for_each_module_segment(key, [&](std::string_view segment) {
      const std::string name = std::string(segment) + '.';
      if ((name == ckpt::kModulePrefix || ckpt::is_wrapper_segment(segment)) &&
          std::ranges::count(wrappers.names, name) == 0)
        wrappers.names.push_back(name);
    });
  }
  return wrappers;
}

/// The saved weights as loading sees them: without wrappers, and with the entries that may be left out.
ckpt::Value as_loaded(ckpt::Tree& tree, ckpt::Value saved, ckpt::Value own) {
  const ckpt::Names keys = without_counter(ckpt::keys_of(saved));
  const ckpt::Unwrapping bare = ckpt::Unwrapping::of(keys);
  const ckpt::Value loaded = tree.dict();
  for (const std::string& key : keys) tree.set(loaded, bare(key), saved.at(key));

  const ckpt::Unwrapping own_bare = ckpt::Unwrapping::of(ckpt::keys_of(own));
  std::unordered_map<const void*, std::string> first_of_tie;
  for (const auto& [key, value] : own.dict()) {
    const std::string name = own_bare(key.text());
    if (!loaded.get(name).is(ckpt::Kind::tensor)) continue;
    const std::string& first = first_of_tie.emplace(&value.tensor().source(), name).first->second;
    if (first != name && loaded.at(first).tensor().read_all() != loaded.at(name).tensor().read_all())
      usage_error("the model ties \"{}\" and \"{}\", but they differ in the checkpoint", first, name);
  }
  const bool may_predate_counters = saved.dict().attributes.get("_metadata").is_none();
  for (const auto& [key, value] : own.dict()) {
    const std::string name = own_bare(key.text());
    const bool is_optional = first_of_tie.contains(&value.tensor().source()) ||
                             (may_predate_counters && name.ends_with("num_batches_tracked"));
    if (is_optional && !loaded.dict().contains(name)) tree.set(loaded, name, value);
  }

  return loaded;
}

}  // namespace

Wrappers fit_keys(ckpt::Checkpoint& checkpoint, const Model& model, const ModelConfig& config,
                  bool averaged) {
  ckpt::Checkpoint own;
  own.root = ckpt::torch::state_dict(own.tree, model);
  const auto saved = [&] {
    return ckpt::state_dict_of(own.tree, ckpt::choose_weights(checkpoint.root, averaged));
  };
  Wrappers wrappers = wrappers_in(without_counter(ckpt::keys_of(saved())), own.root);
  if (wrappers.are_inner) ckpt::strip_prefix(checkpoint, {.anywhere = true});

  own.origin.name = config.exported ? config.exported->name() : "the config";
  std::optional<ckpt::Unlikeness> found =
      ckpt::compare_with_model(as_loaded(own.tree, saved(), own.root), own);
  if (!found) return wrappers;
  // Taking a submodule would drop the optimizer, so a prefix that all keys have is better renamed.
  for (ckpt::Remedy& remedy : found->remedies) {
    const auto is_inside = [&](const std::string& key) {
      return key.find(remedy.value + '.') != std::string::npos;
    };
    if (remedy.action == ckpt::Action::choose_submodule &&
        std::ranges::all_of(ckpt::keys_of(saved()), is_inside))
      remedy = {ckpt::Action::rename_like, "to change the prefixes", own.origin.name};
  }
  // No other command can take a built-in model as its argument.
  if (!config.exported)
    std::erase_if(found->remedies,
                  [&](const ckpt::Remedy& remedy) { return remedy.value == own.origin.name; });
  ckpt::bad_request(found->remedies, "{}", found->text);
}

}  // namespace trainer
