#include <algorithm>
#include <set>
#include <unordered_set>

#include "ckpt/roles.hpp"
#include "ckpt/select.hpp"
#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "ops/dropped_state.hpp"
#include "ops/fixed_averages.hpp"
#include "ops/globs.hpp"
#include "ops/metadata_names.hpp"
#include "pytorch/copy_names.hpp"
#include "tree/paths.hpp"

namespace ckpt {
namespace {

constexpr std::size_t kDeepest = 500;

/// EMA weights and optimizer state that are kept or dropped along with one of the model's weights, whether or
/// not the globs match their own paths.
struct DependentEntries {
  std::set<std::string> dropped;
  std::set<std::string> included;
  /// The paths that entries of an averaged copy would have under the model's names.
  Names aliases;
};

/// The EMA's keys whose weights the filter drops from the model. Empty if the whole model is dropped, since
/// the user then wants to keep the EMA in its place.
std::set<std::string> keys_lost_by_model(const Part& copy, const CopyNames& names, const Filter& filter) {
  std::set<std::string> lost;
  bool is_any_left = false;
  for (const std::string& key : keys_of(copy.value)) {
    const std::string* original = names.key_in_model(key);
    if (original == nullptr) continue;
    if (filter.excludes(join_path(names.model()->path, *original))) {
      lost.insert(key);
    } else {
      is_any_left = true;
    }
  }
  return is_any_left ? lost : std::set<std::string>();
}

void add_copy(const Part& copy, std::span<const Part> parts, const Filter& filter,
              DependentEntries& dependents) {
  const std::vector<CopyNames> fits = CopyNames::best_fits(copy, parts);
  const CopyNames& names = fits.front();
  if (names.model() == nullptr || filter.excludes(copy.path)) return;
  std::vector<std::set<std::string>> losses;
  for (const CopyNames& fit : fits) losses.push_back(keys_lost_by_model(copy, fit, filter));
  if (!std::ranges::equal(losses, std::vector(losses.size(), losses.front())))
    ambiguous({{Action::exclude, "to drop the EMA weights too", glob_for(copy.path)},
               {Action::choose_subtree, "to write one model at a time"}},
              "cannot tell which model the EMA weights at {} belong to, and so which of them to drop along "
              "with the model's weights",
              copy.path);
  Names bookkeeping;
  bool is_any_included = false;
  for (const std::string& key : keys_of(copy.value)) {
    std::string path = join_path(copy.path, key);
    const std::string* original = names.key_in_model(key);
    if (original == nullptr) {
      if (key.find('.') == std::string::npos) bookkeeping.push_back(std::move(path));
      continue;
    }
    const std::string& alias = dependents.aliases.emplace_back(join_path(copy.path, *original));
    if (filter.excludes(alias) || losses.front().contains(key)) {
      dependents.dropped.insert(std::move(path));
    } else if (filter.includes(alias)) {
      dependents.included.insert(std::move(path));
      is_any_included = true;
    }
  }
  if (is_any_included) dependents.included.insert(bookkeeping.begin(), bookkeeping.end());
}

DependentEntries find_dependents(Checkpoint& checkpoint, const Filter& filter) {
  const std::vector<Part> parts = find_parts(checkpoint.root);
  DependentEntries dependents;
  for (const Part& part : parts) {
    if (part.is_copy()) add_copy(part, parts, filter, dependents);
    if (part.role != Role::weights) continue;
    require_averages_in_step(
        checkpoint.root, part, [&](std::string_view path) { return filter.keeps(path); },
        [](std::string_view key) { return std::string(key); });
  }
  std::ranges::move(state_of_dropped_weights(checkpoint, parts, filter),
                    std::inserter(dependents.dropped, dependents.dropped.end()));
  return dependents;
}

/// Builds a new tree and leaves the old one unchanged, since a dict that appears under two paths may be
/// filtered differently under each.
class Pruner {
 public:
  Pruner(Tree& tree, const Filter& filter, const DependentEntries& dependents)
      : tree_(tree), filter_(filter), dependents_(dependents) {}

  /// Nullopt if nothing of the value is kept.
  std::optional<Value> prune(Value value, const std::string& path) {
    if (!path.empty() && (filter_.excludes(path) || dependents_.dropped.contains(path))) return std::nullopt;
    if (dependents_.included.contains(path)) return value;
    const bool included = filter_.include.empty() || (!path.empty() && filter_.includes(path));
    const bool opens = value.mapping() != nullptr || value.is_sequence();
    if (!opens || (included && filter_.exclude.empty() && dependents_.dropped.empty()) ||
        !ancestors_.insert(value.identity()).second) {
      return included ? std::optional(value) : std::nullopt;
    }
    if (ancestors_.size() > kDeepest)
      unsupported("the checkpoint is nested more than {} levels deep, which is too deep to filter", kDeepest);
    const std::optional<Value> kept =
        value.is_sequence() ? prune_sequence(value, path, included) : prune_mapping(value, path, included);
    ancestors_.erase(value.identity());
    return kept;
  }

 private:
  std::optional<Value> prune_mapping(Value value, const std::string& path, bool included) {
    const Dict& old = *value.mapping();
    const Value kept = old.ordered ? tree_.ordered_dict() : tree_.dict();
    kept.dict().attributes = old.attributes;
    bool changed = false;
    for (const auto& [key, child] : old) {
      const std::optional<Value> rest = prune(child, join_path(path, key_text(key)));
      if (rest) kept.dict().set(key, *rest);
      changed = changed || !rest || rest->identity() != child.identity();
    }
    if (kept.dict().empty() && !included) return std::nullopt;
    return changed ? kept : value;
  }

  std::optional<Value> prune_sequence(Value value, const std::string& path, bool included) {
    std::vector<Value> items;
    bool any_kept = false;
    bool changed = false;
    for (const Value child : value.items()) {
      const std::optional<Value> rest = prune(child, join_path(path, std::to_string(items.size())));
      items.push_back(rest.value_or(Value()));
      any_kept = any_kept || rest;
      changed = changed || !rest || rest->identity() != child.identity();
    }
    if (!any_kept && !included) return std::nullopt;
    return changed ? tree_.collection(value.kind(), std::move(items)) : value;
  }

  Tree& tree_;
  const Filter& filter_;
  const DependentEntries& dependents_;
  std::unordered_set<const void*> ancestors_;
};

}  // namespace

void select_entries(Checkpoint& checkpoint, const Filter& filter) {
  if (filter.empty()) return;
  in_file(checkpoint.origin.name, [&] {
    const Filter fitted = fitted_to(std::span(&checkpoint.root, 1), filter);
    const DependentEntries dependents = find_dependents(checkpoint, fitted);
    const std::optional<Value> kept = Pruner(checkpoint.tree, fitted, dependents).prune(checkpoint.root, "");
    if (!kept || children(*kept).empty() || (kept->mapping() != nullptr && kept->mapping()->empty())) {
      bad_request({{Action::inspect, "to see the paths"}},
                  "the include and exclude globs leave nothing of the checkpoint");
    }
    require_all_matched(unmatched_globs(fitted, std::span(&checkpoint.root, 1), /*enters_objects=*/false,
                                        dependents.aliases));
    checkpoint.root = *kept;
    if (kept->mapping() != nullptr)
      checkpoint.metadata = metadata_for_remaining(checkpoint.metadata, keys_of(*kept));
  });
}

}  // namespace ckpt
