#include "ckpt/walk.hpp"

#include <algorithm>
#include <span>
#include <unordered_set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "tree/paths.hpp"
#include "tree/prefetch.hpp"

namespace ckpt {
namespace {

bool has_children(Value value) {
  return value.kind() >= Kind::tuple && !value.is(Kind::global);
}

bool has_only_text_keys(Value value) {
  return value.is(Kind::dict) && std::ranges::all_of(value.dict(), [](const Dict::Entry& entry) {
           return entry.key.is(Kind::string);
         });
}

void add_internal(std::vector<Child>& out, std::string label, Value value) {
  if (has_children(value)) out.push_back({std::move(label), value, true});
}

void add_items(std::vector<Child>& out, const std::vector<Value>& items) {
  for (std::size_t index = 0; index < items.size(); ++index)
    out.push_back({std::to_string(index), items[index]});
}

void add_entries(std::vector<Child>& out, const Dict& dict) {
  out.reserve(out.size() + dict.size() + 1);
  std::size_t position = 0;
  for (const auto& [key, value] : dict) {
    prefetch_after({dict.begin(), dict.end()}, position);
    if (has_children(key)) add_internal(out, fmt::format("<key {}>", position), key);
    // A pickled optimizer keys its state by tensor, and a tensor has no text that could serve as a label.
    const bool nameless = key.is(Kind::tensor) || key.is(Kind::object);
    out.push_back({nameless ? fmt::format("<value {}>", position) : key_text(key), value});
    ++position;
  }
  add_internal(out, "<attributes>", dict.attributes);
}

void add_object(std::vector<Child>& out, Value value) {
  const Object& object = value.object();
  const Dict* mapping = value.mapping();
  if (mapping != nullptr) add_entries(out, *mapping);
  add_items(out, object.items);
  if (object.state) {
    const bool plain_attributes = object.state->is(Kind::dict) && mapping == nullptr;
    if (plain_attributes) {
      add_entries(out, object.state->dict());
    } else {
      out.push_back({"<state>", *object.state});
    }
  }
  const bool mapping_is_argument = mapping != nullptr && mapping != &object.entries;
  if (!mapping_is_argument && object.arguments.is(Kind::tuple) && !object.arguments.items().empty()) {
    add_internal(out, "<arguments>", object.arguments);
  }
  add_internal(out, "<keywords>", object.keywords);
  add_internal(out, "<class>", object.callable);
  add_internal(out, "<state setter>", object.state_setter);
}

std::optional<std::string> nearest_path(Value root, std::string_view typed) {
  constexpr std::size_t kMostPaths = 50'000;
  constexpr std::size_t kLongestPath = 256;
  std::vector<std::string> paths;
  walk(root, [&](const Visit& at) {
    if (at.internal || at.path.size() > kLongestPath || paths.size() == kMostPaths) return false;
    // An ancestor of the typed path would be a useless suggestion.
    if (!typed.starts_with(at.path + '/')) paths.push_back(at.path);
    return true;
  });
  return nearest(typed, paths);
}

}  // namespace

std::vector<Child> children(Value value) {
  std::vector<Child> out;
  switch (value.kind()) {
    case Kind::tuple:
    case Kind::list:
    case Kind::set:
    case Kind::frozenset: add_items(out, value.items()); break;
    case Kind::dict: add_entries(out, value.dict()); break;
    case Kind::object: add_object(out, value); break;
    case Kind::tensor:
      add_internal(out, "<quantizer>", value.tensor_object().quantizer);
      add_internal(out, "<attributes>", value.tensor_object().attributes);
      add_internal(out, "<class>", value.tensor_object().python_class);
      break;
    default: break;
  }
  return out;
}

void walk(Value root, const std::function<bool(const Visit&)>& visit) {
  struct Level {
    /// A dict with text keys lends them as labels, since copying them would take most of a walk's time.
    std::vector<Dict::Entry> entries;
    std::vector<Child> others;
    std::size_t path_size;
    bool internal;
    std::size_t next = 0;
  };
  std::string path;
  std::vector<Level> levels;
  std::unordered_set<const void*> entered;

  const auto step = [&](std::string_view label, Value value, bool internal) {
    if (!visit({path, label, value, internal}) || !has_children(value) || entered.contains(value.identity()))
      return;
    Level level{.path_size = path.size(), .internal = internal};
    if (has_only_text_keys(value)) {
      level.entries.assign(value.dict().begin(), value.dict().end());
      add_internal(level.others, "<attributes>", value.dict().attributes);
    } else {
      level.others = children(value);
    }
    if (level.entries.empty() && level.others.empty()) return;
    entered.insert(value.identity());
    levels.push_back(std::move(level));
  };
  step({}, root, false);
  while (!levels.empty()) {
    Level& level = levels.back();
    const std::size_t index = level.next++;
    if (index == level.entries.size() + level.others.size()) {
      levels.pop_back();
      continue;
    }
    path.resize(level.path_size);
    if (levels.size() > 1) path += '/';
    if (index < level.entries.size()) {
      prefetch_after(level.entries, index);
      const auto [key, value] = level.entries[index];
      path += key.text();
      step(key.text(), value, level.internal);
    } else {
      const Child child = std::move(level.others[index - level.entries.size()]);
      path += child.label;
      step(child.label, child.value, level.internal || child.internal);
    }
  }
}

std::vector<NamedTensor> list_tensors(Value root) {
  std::vector<NamedTensor> tensors;
  walk(root, [&](const Visit& at) {
    if (at.value.is(Kind::tensor) || at.value.is(Kind::storage))
      tensors.push_back({at.path, at.value.tensor()});
    return true;
  });
  return tensors;
}

Value value_at(Value root, std::string_view path) {
  const Value top = root;
  const std::string_view whole_path = path;
  std::string reached;
  while (true) {
    while (path.starts_with('/')) path.remove_prefix(1);
    if (path.empty()) return root;
    // A key may itself contain a slash, so the longest matching label wins.
    const std::vector<Child> below = children(root);
    const Child* best = nullptr;
    std::vector<std::string> labels;
    for (const Child& child : below) {
      const std::size_t size = child.label.size();
      const bool fits = path.starts_with(child.label) && (path.size() == size || path[size] == '/');
      if (fits && (best == nullptr || size > best->label.size())) best = &child;
      if (!child.internal) labels.push_back(child.label);
    }
    if (best == nullptr) {
      std::optional<std::string> meant = nearest_path(top, whole_path);
      if (const std::optional<std::string> label = nearest(path, labels); label && !meant)
        meant = join_path(reached, *label);
      bad_request("there is no \"{}\" at {}, which holds {}{}", path, path_text(reached),
                  labels.empty() ? repr(root) : list_some(labels, 8),
                  meant ? fmt::format("; did you mean \"{}\"?", *meant) : "");
    }
    reached = join_path(reached, best->label);
    path.remove_prefix(best->label.size());
    root = best->value;
  }
}

std::string join_path(std::string_view parent, std::string_view label) {
  return parent.empty() ? std::string(label) : fmt::format("{}/{}", parent, label);
}

std::string path_text(std::string_view path) {
  return path.empty() ? "/" : std::string(path);
}

std::string escaped_for_glob(std::string_view path) {
  std::string glob;
  for (const char letter : path) {
    if (std::string_view("*?[\\").find(letter) != std::string_view::npos) glob += '\\';
    glob += letter;
  }
  return glob;
}

std::string key_text(Value key) {
  return key.is(Kind::string) ? key.text() : repr(key);
}

}  // namespace ckpt
