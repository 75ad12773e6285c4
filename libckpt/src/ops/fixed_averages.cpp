#include "ops/fixed_averages.hpp"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "ops/globs.hpp"
#include "pytorch/copy_names.hpp"
#include "pytorch/modules.hpp"
#include "pytorch/roles.hpp"
#include "tree/paths.hpp"

namespace ckpt {
namespace {

/// The part of a key after its "ema" segment, or an empty string if it has no such segment. Dots and wrappers
/// are removed, since some trainers remove them.
std::string name_after_ema(std::string_view key) {
  constexpr auto kWords = std::to_array<std::string_view>({"ema", "swa"});
  if (!mentions(key, kWords)) return {};
  std::optional<std::string> name;
  for_each_module_segment(key, [&](std::string_view segment) {
    if (mentions(segment, kWords)) {
      name.emplace();
    } else if (name && segment != "module" && !is_wrapper_segment(segment)) {
      name->append(segment);
    }
  });
  return name ? name->append(key.substr(key.rfind('.') + 1)) : "";
}

/// For each key, whether it is the EMA of one of the other keys.
std::vector<bool> have_originals(const Names& keys) {
  std::unordered_set<std::string> endings;
  for (const std::string& key : keys) {
    for (std::size_t dot = 0, start = 0; dot != std::string::npos && name_after_ema(key).empty();
         start = dot + 1) {
      dot = key.find('.', start);
      std::string ending = key.substr(start);
      std::erase(ending, '.');
      if (dot != std::string::npos) endings.insert(std::move(ending));
    }
  }
  std::vector<bool> found;
  for (const std::string& key : keys) found.push_back(endings.contains(name_after_ema(key)));
  return found;
}

void require_inner_average_in_step(const Names& keys, const Names& before, const Names& after,
                                   bool is_renaming) {
  const auto averaged =
      std::ranges::count_if(keys, [](const std::string& key) { return !name_after_ema(key).empty(); });
  if (averaged == 0) return;
  const std::vector<bool> had = have_originals(keys);
  const std::vector<bool> has = have_originals(after);
  // An ordinary layer may be called "ema" too, and the user may want to keep only the EMA weights.
  if (2 * std::ranges::count(had, true) < averaged || (!is_renaming && std::ranges::count(has, true) == 0))
    return;
  for (std::size_t index = 0, kept = 0; index < keys.size() && kept < before.size(); ++index) {
    if (keys[index] != before[kept] || has[kept++] || !had[index]) continue;
    Remedies remedies;
    if (is_renaming) remedies.push_back({Action::map_keys, "to rename the averaged weights in the same way"});
    remedies.push_back({Action::exclude, "to drop the averaged weights"});
    unsupported(std::move(remedies),
                "\"{}\" is the average (EMA) of a weight that is {}, but the same change cannot be made to "
                "the average",
                keys[index], is_renaming ? "renamed" : "dropped");
  }
}

}  // namespace

void require_averages_in_step(Value root, const Part& model,
                              const std::function<bool(std::string_view)>& keeps, const Rule& rule) {
  Tree scratch;
  const Names keys = keys_of(state_dict_of(scratch, model));
  Names before;
  Names after;
  for (const std::string& key : keys) {
    if (keeps(join_path(model.path, key))) after.push_back(rule(before.emplace_back(key)));
  }
  if (after.empty() || after == keys) return;
  const bool is_renaming = before != after;
  require_inner_average_in_step(keys, before, after, is_renaming);

  const Unwrapping bare_before = Unwrapping::of(keys);
  const Unwrapping bare_after = Unwrapping::of(after);
  if (!std::ranges::equal(keys, after, {}, bare_before, bare_after))
    require_no_fixed_average(root, model, keeps, is_renaming);
}

void require_no_fixed_average(Value root, const Part& model,
                              const std::function<bool(std::string_view)>& keeps, bool is_renaming) {
  walk(root, [&](const Visit& at) {
    if (at.internal || is_tensor_like(at.value)) return false;
    if (at.label == "shadow_params" && !is_renaming && keeps(at.path))
      unsupported({{Action::exclude, "to drop that list too", glob_for(at.path)}},
                  "{} lists the averaged (EMA) weights by position, so it would still contain those of the "
                  "dropped weights",
                  at.path);
    if (!is_module(at.value)) return true;
    const Part module{Role::module, at.path, at.value};
    if (is_named_as_average(at.path) && keeps(at.path) &&
        CopyNames::best_fits(module, std::span(&model, 1)).front().model() != nullptr)
      unsupported({{Action::make_safe, "as a separate step, to turn that module into a state dict"}},
                  "the averaged (EMA) weights at {} are a pickled module, whose keys cannot be changed along "
                  "with the model's",
                  at.path);
    return false;
  });
}

}  // namespace ckpt
