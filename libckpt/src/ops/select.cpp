#include "ckpt/select.hpp"

#include <algorithm>
#include <set>
#include <unordered_set>

#include <fnmatch.h>

#include "ckpt/prefix.hpp"
#include "ckpt/roles.hpp"
#include "ckpt/text.hpp"
#include "ckpt/walk.hpp"

#include "io/fail.hpp"
#include "model/names.hpp"

namespace ckpt {
namespace {

constexpr std::size_t kDeepest = 500;

bool matches(const std::string& glob, std::string_view path) {
  const std::string levels = fmt::format("/{}/", path);
  const std::string pattern =
      fmt::format("{}{}{}*", glob.starts_with('/') ? "" : "*/", glob, glob.ends_with('/') ? "" : "/");
  return ::fnmatch(pattern.c_str(), levels.c_str(), 0) == 0;
}

bool matches_any(const std::vector<std::string>& globs, std::string_view path) {
  return std::ranges::any_of(globs, [path](const std::string& glob) { return matches(glob, path); });
}

/// Builds the filtered tree beside the old one: a dict that is shared may be kept under one path only.
class Pruner {
 public:
  Pruner(Tree& tree, const Filter& filter) : tree_(tree), filter_(filter) {}

  /// Nullopt if nothing of the value is kept.
  std::optional<Value> prune(Value value, const std::string& path) {
    if (!path.empty() && filter_.excludes(path)) return std::nullopt;
    const bool included = filter_.include.empty() || (!path.empty() && filter_.includes(path));
    const bool opens = value.mapping() != nullptr || value.is_sequence();
    if (!opens || (included && filter_.exclude.empty()) || !ancestors_.insert(value.identity()).second) {
      return included ? std::optional(value) : std::nullopt;
    }
    if (ancestors_.size() > kDeepest) unsupported("it nests too deeply to be filtered");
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
  std::unordered_set<const void*> ancestors_;
};

void warn_of_idle_globs(Checkpoint& checkpoint, const Filter& filter) {
  std::set<std::string> idle(filter.include.begin(), filter.include.end());
  idle.insert(filter.exclude.begin(), filter.exclude.end());
  walk(checkpoint.root, [&](const Visit& at) {
    if (at.internal) return false;
    std::erase_if(idle, [&](const std::string& glob) { return matches(glob, at.path); });
    return !idle.empty() && (at.value.mapping() != nullptr || at.value.is_sequence());
  });
  for (const std::string& glob : idle) checkpoint.warn(fmt::format("\"{}\" matches no entry", glob));
}

/// An AveragedModel keeps the model under `module.`, beside a counter that the plain model lacks.
void unwrap_average(Checkpoint& checkpoint) {
  const std::string_view counter = average_counter(keys_of(checkpoint.root));
  if (counter.empty()) return;
  Dict& weights = checkpoint.root.dict();
  std::vector<Dict::Entry> entries(weights.begin(), weights.end());
  std::erase_if(entries, [&](const Dict::Entry& entry) { return entry.key.is_string(counter); });
  weights.assign(entries);
  strip_prefix(checkpoint, {.prefix = std::string(kModulePrefix)});
  checkpoint.note(fmt::format("left out the average's `module.` and its counter, \"{}\"", counter));
}

}  // namespace

bool Filter::includes(std::string_view path) const {
  return include.empty() || matches_any(include, path);
}

bool Filter::excludes(std::string_view path) const {
  return matches_any(exclude, path);
}

void select_subtree(Checkpoint& checkpoint, std::string_view path) {
  checkpoint.root = in_file(checkpoint.origin.name, [&] { return value_at(checkpoint.root, path); });
}

void note_beside_weights(Checkpoint& checkpoint) {
  if (!find_parts(checkpoint.root, Role::module).empty()) {
    checkpoint.note(
        "a pickled module counts as its parameters and buffers; what its own code would add to state_dict() "
        "is not among them");
  }
  Names paths;
  bool only_scalars = true;
  for (const auto& [path, tensor] : loose_tensors(checkpoint.root)) {
    paths.push_back(path_text(path));
    only_scalars = only_scalars && tensor.shape().empty();
  }
  if (paths.empty()) return;
  checkpoint.notes.push_back(
      {only_scalars ? Note::Level::info : Note::Level::warning,
       fmt::format("tensors that are in no state dict do not count as weights: {}", list_some(paths, 8))});
}

void select_weights(Checkpoint& checkpoint, bool averaged) {
  in_file(checkpoint.origin.name, [&] {
    const Part weights = choose_weights(checkpoint.root, averaged);
    if (!weights.path.empty()) checkpoint.note(fmt::format("took the weights at {}", weights.path));
    note_beside_weights(checkpoint);
    checkpoint.root = state_dict_of(checkpoint.tree, weights);
    Names others = weights.is_state_dict() ? keys_of(weights.value) : Names();
    std::erase_if(others, [&](const std::string& key) { return checkpoint.root.dict().contains(key); });
    if (!others.empty())
      checkpoint.note(fmt::format("left out what stood among the weights: {}", list_some(others, 8)));
    if (averaged) unwrap_average(checkpoint);
  });
}

void select_entries(Checkpoint& checkpoint, const Filter& filter) {
  if (filter.empty()) return;
  in_file(checkpoint.origin.name, [&] {
    const std::optional<Value> kept = Pruner(checkpoint.tree, filter).prune(checkpoint.root, "");
    if (!kept || children(*kept).empty() || (kept->mapping() != nullptr && kept->mapping()->empty())) {
      bad_request("--include and --exclude leave nothing; `ckpt inspect` shows the paths");
    }
    warn_of_idle_globs(checkpoint, filter);
    checkpoint.root = *kept;
  });
}

}  // namespace ckpt
