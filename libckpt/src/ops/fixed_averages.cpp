#include "ops/fixed_averages.hpp"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "pytorch/copy_names.hpp"
#include "pytorch/modules.hpp"
#include "pytorch/roles.hpp"
#include "tree/paths.hpp"

namespace ckpt {
namespace {

/// What follows the segment that says "ema", without dots and wrappers, since some trainers drop those;
/// empty if the key has no such segment.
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

/// For each key, whether it is the average of one of the others.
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
  // A layer may be called "ema" too, and an average may be all that is to be kept.
  if (2 * std::ranges::count(had, true) < averaged || (!is_renaming && std::ranges::count(has, true) == 0))
    return;
  for (std::size_t index = 0, kept = 0; index < keys.size() && kept < before.size(); ++index) {
    if (keys[index] != before[kept] || has[kept++] || !had[index]) continue;
    unsupported(
        "\"{}\" is the average of a weight that changes, and would not follow it; give it a --map or an "
        "--exclude of its own",
        keys[index]);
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
  if (std::ranges::equal(keys, after, {}, bare_before, bare_after)) return;
  walk(root, [&](const Visit& at) {
    if (at.internal || is_tensor_like(at.value)) return false;
    if (at.label == "shadow_params" && !is_renaming && keeps(at.path))
      unsupported(
          "{0} lists the averaged weights by position, and would keep those that are dropped; drop it too "
          "with --exclude /{0}",
          at.path);
    if (!is_module(at.value)) return true;
    const Part module{Role::module, at.path, at.value};
    if (is_named_as_average(at.path) && keeps(at.path) &&
        CopyNames::best_fits(module, std::span(&model, 1)).front().model() != nullptr)
      unsupported(
          "the averaged copy at {} is a pickled module, whose names cannot follow the model's; `ckpt convert "
          "--safe` turns it into a state dict first",
          at.path);
    return false;
  });
}

}  // namespace ckpt
