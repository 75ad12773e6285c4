#include "formats/dcp/nesting.hpp"

#include <algorithm>
#include <set>

#include "ckpt/walk.hpp"

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "io/limits.hpp"
#include "pytorch/optimizer_state.hpp"
#include "pytorch/roles.hpp"
#include "tree/paths.hpp"

namespace ckpt::dcp {
namespace {

// Only empty dicts leave holes in a list, so a position far past its end is damage.
constexpr std::int64_t kLongestHole = 65536;

Value child_at(Value parent, const PathStep& step) {
  if (const auto* key = std::get_if<std::string>(&step)) return parent.get(*key);
  const std::int64_t position = std::get<std::int64_t>(step);
  return position >= 0 && position < std::ssize(parent.items())
             ? parent.at(static_cast<std::size_t>(position))
             : Value();
}

void set_child(Tree& tree, Value parent, const PathStep& step, Value child) {
  if (const auto* key = std::get_if<std::string>(&step)) {
    tree.set(parent, *key, child);
    return;
  }
  const std::int64_t position = std::get<std::int64_t>(step);
  std::vector<Value>& items = parent.items();
  if (position < 0 || position > std::ssize(items) + kLongestHole)
    corrupt("the metadata puts it at the invalid list position {}", position);
  items.resize(std::max(items.size(), static_cast<std::size_t>(position) + 1));
  items[static_cast<std::size_t>(position)] = child;
}

/// Optimizer.load_state_dict silently accepts {"0": ...}, and attaches it to no parameter.
void restore_integer_keys(Dict& states) {
  std::vector<Dict::Entry> entries(states.begin(), states.end());
  for (Dict::Entry& entry : entries) {
    if (!entry.key.is(Kind::string)) continue;
    if (const std::optional<std::int64_t> index = parse_number(entry.key.text()))
      entry.key = Value::integer(*index);
  }
  states.assign(entries);
}

bool has_only_numeric_strings(const Dict& dict) {
  return !dict.empty() && std::ranges::all_of(dict, [](const Dict::Entry& entry) {
    return entry.key.is(Kind::string) && parse_number(entry.key.text()).has_value();
  });
}

/// Whether a step is `name`, or a flattened key below it.
bool is_step(const PathStep& step, const std::string& name) {
  const auto* key = std::get_if<std::string>(&step);
  return key != nullptr && (*key == name || key->starts_with(name + '.'));
}

}  // namespace

void insert_at(Tree& tree, Value root, std::span<const PathStep> path, Value value) {
  require_within(&Limits::depth, path.size(), "the nesting depth");
  Value parent = root;
  for (; path.size() > 1; path = path.subspan(1)) {
    if (child_at(parent, path[0]).is_none()) {
      set_child(tree, parent, path[0],
                std::holds_alternative<std::string>(path[1]) ? tree.dict() : tree.list());
    }
    parent = child_at(parent, path[0]);
  }
  if (!child_at(parent, path[0]).is_none()) corrupt("the metadata gives another entry the same path");
  set_child(tree, parent, path[0], value);
}

void restore_keys(Checkpoint& checkpoint) {
  walk(checkpoint.root, [&](const Visit& at) {
    if (!at.value.is(Kind::dict)) return true;
    Dict& dict = at.value.dict();
    if (at.value.get("param_groups").is(Kind::list) && !dict.contains("state")) {
      std::vector<Dict::Entry> entries = {{checkpoint.tree.string("state"), checkpoint.tree.dict()}};
      entries.insert(entries.end(), dict.begin(), dict.end());
      dict.assign(entries);
    }
    if (is_optimizer_state(at.value)) {
      if (!is_keyed_by_name(at.value)) restore_integer_keys(at.value.at("state").dict());
      return false;
    }
    if (at.label == "milestones") {  // MultiStepLR would never find its epochs among strings
      restore_integer_keys(dict);
    } else if (has_only_numeric_strings(dict)) {
      checkpoint.warn(fmt::format(
          "the keys of {} are strings because DCP stores all keys as strings; they may have been ints",
          path_text(at.path)));
    }
    return true;
  });
}

void drop_optimizer_entries(std::vector<Entry>& entries) {
  std::set<std::vector<PathStep>> optimizers;
  for (const Entry& entry : entries) {
    const auto groups =
        std::ranges::find_if(entry.path, [](const PathStep& step) { return is_step(step, "param_groups"); });
    if (groups != entry.path.end()) optimizers.emplace(entry.path.begin(), groups);
  }
  std::erase_if(entries, [&](const Entry& entry) {
    if (is_training_state_key(entry.name) && entry.name.find("optimizer.") != std::string::npos) return true;
    for (auto step = entry.path.begin(); step != entry.path.end(); ++step) {
      if ((is_step(*step, "state") || is_step(*step, "param_groups")) &&
          optimizers.contains({entry.path.begin(), step}))
        return true;
    }
    return false;
  });
}

}  // namespace ckpt::dcp
