#include "ckpt/safe.hpp"

#include <algorithm>
#include <deque>
#include <unordered_map>

#include "ckpt/roles.hpp"
#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "ops/globs.hpp"
#include "pytorch/globals.hpp"
#include "pytorch/modules.hpp"
#include "pytorch/numpy.hpp"
#include "pytorch/roles.hpp"
#include "pytorch/subclasses.hpp"
#include "tree/paths.hpp"

namespace ckpt {
namespace {

std::string class_of(Value value) {
  if (value.is(Kind::object) && value.object().callable.is(Kind::global)) {
    const Object& object = value.object();
    // Protocols 0 and 1 build every instance through this function.
    const bool is_indirect =
        object.callable.is_global("copyreg._reconstructor") && !object.arguments.items().empty();
    const Value type = is_indirect ? object.arguments.items().front() : object.callable;
    if (type.is(Kind::global) && !is_allowed_global(type.global().qualified_name))
      return type.global().qualified_name;
  }
  const Names refused = refused_globals(value);
  return refused.empty() ? std::string(kind_name(value.kind())) : refused.front();
}

/// Whether the value has tensors that could be weights. Scalars do not count, nor does the uint8 state of a
/// random number generator.
bool holds_weights(Value value) {
  return std::ranges::any_of(list_tensors(value), [](const NamedTensor& named) {
    return named.tensor.dtype() != DType::uint8 && named.tensor.numel() > 1;
  });
}

/// OmegaConf keeps each value of a config in a node, with its type and its parent.
std::optional<Value> omegaconf_content(Value node) {
  if (!node.is(Kind::object) || !node.object().callable.global().module.starts_with("omegaconf."))
    return std::nullopt;
  const Dict* attributes = node.object().state.value_or(Value()).mapping();
  for (const char* name : {"_content", "_val"}) {
    const Value* content = attributes != nullptr ? attributes->find(name) : nullptr;
    // An enum is pickled as a call of its class with its value.
    if (content != nullptr && content->is(Kind::object) && !content->object().state &&
        content->object().arguments.is_sequence() && content->object().arguments.items().size() == 1 &&
        content->object().arguments.items().front().kind() < Kind::tuple)
      return content->object().arguments.items().front();
    // Nodes hold each other only through containers, so this cannot go on for ever.
    if (content != nullptr && (!content->is(Kind::object) || !class_of(*content).starts_with("omegaconf.")))
      return *content;
  }
  return std::nullopt;
}

class Simplifier {
 public:
  explicit Simplifier(Tree& tree) : tree_(tree) {}

  std::optional<Value> run(Value root) {
    const std::optional<Value> result = safe("", root);
    for (; !pending_.empty(); pending_.pop_front()) clean(pending_.front().first, pending_.front().second);
    return result;
  }

  std::vector<Simplified> report;

 private:
  /// The safe replacement for a value, or nullopt to drop it. Its children are cleaned later, so that a deep
  /// tree needs no recursion.
  std::optional<Value> safe(const std::string& path, Value value) {
    if (value.kind() < Kind::tuple) return value;
    if (const auto known = done_.find(value.identity()); known != done_.end()) return known->second;
    const std::optional<Value> result = simplify(path, value);
    if (!result && holds_weights(value))
      unsupported(
          drop_remedies(path),
          "{} is a {} object that cannot be made safe, and dropping it would lose the tensors that it holds",
          path_text(path), class_of(value));
    if (!result || result->identity() != value.identity()) {
      report.push_back({path, class_of(value), result ? std::string(kind_name(result->kind())) : ""});
    }
    if (result && value.is(Kind::object) && value.mapping() == nullptr) object_paths_.push_back(path);
    if (result && (result->is_sequence() || result->is(Kind::dict))) pending_.emplace_back(path, *result);
    return done_[value.identity()] = result;
  }

  /// A filter does not look inside objects, so it can drop only the outermost object around `path`.
  [[nodiscard]] Remedies drop_remedies(const std::string& path) const {
    const auto outer = std::ranges::find_if(object_paths_, [&](const std::string& object) {
      return object.empty() || path.starts_with(object + '/');
    });
    const std::string& entry = outer != object_paths_.end() ? *outer : path;
    if (entry.empty()) return {};
    return {{Action::exclude, "to go on without that entry", glob_for(entry)}};
  }

  std::optional<Value> simplify(const std::string& path, Value value) {
    if (value.kind() < Kind::tuple || value.is_sequence() || value.is(Kind::dict)) return value;
    if (value.is(Kind::object) && value.object().construction == Object::Construction::persistent_id)
      return std::nullopt;
    // dill stores a class by value, so the callable may be an object and not a global.
    if (value.is(Kind::object) && !value.object().callable.is(Kind::global)) return attributes_of(value);
    if (const std::optional<Value> content = omegaconf_content(value)) return simplify(path, *content);
    if (refused_globals(value).empty()) return value;
    if (value.is(Kind::tensor)) {
      TensorObject plain = value.tensor_object();
      plain.python_class = plain.attributes = Value();
      return tree_.tensor(std::move(plain));
    }
    if (value.is(Kind::frozenset)) {
      const Value set = tree_.collection(Kind::set, value.items());
      return refused_globals(set).empty() ? std::optional(set) : std::nullopt;
    }
    if (!value.is(Kind::object)) return std::nullopt;
    if (const Value weight = without_training_wrapper(value); weight.is(Kind::tensor)) return weight;
    if (is_tensor_like(value)) {
      unsupported(drop_remedies(path), "tensor \"{}\" is a {}, which cannot be turned into a plain tensor",
                  path_text(path), class_of(value));
    }
    return simplify_object(value);
  }

  std::optional<Value> simplify_object(Value value) {
    const Object& object = value.object();
    const std::string type = class_of(value);
    if (is_dangerous_global(type) && !is_module(value)) return std::nullopt;
    if (is_module(value)) return module_state_dict(tree_, value);
    if (type.starts_with("numpy.")) return from_numpy(tree_, value);
    if (type.starts_with("pathlib.")) return path_string(object.arguments);
    if (const Dict* entries = value.mapping()) return dict_of(*entries);
    if (!object.items.empty() || type == "collections.deque") return tree_.list(object.items);
    const Value attributes = object.state.value_or(Value());
    if (!attributes.is(Kind::dict)) {
      // A named tuple is allocated with its fields, and has nothing else.
      const bool is_tuple = object.construction == Object::Construction::allocate && !object.state &&
                            !object.arguments.items().empty();
      return is_tuple ? std::optional(tree_.tuple(object.arguments.items())) : std::nullopt;
    }
    return attributes_of(value);
  }

  std::optional<Value> attributes_of(Value value) {
    if (is_module(value)) return module_state_dict(tree_, value);
    if (const Dict* entries = value.mapping()) return dict_of(*entries);
    const Value attributes = value.object().state.value_or(Value());
    return attributes.is(Kind::dict) ? std::optional(dict_of(attributes.dict())) : std::nullopt;
  }

  Value dict_of(const Dict& entries) {
    const Value dict = tree_.dict();
    dict.dict().assign({entries.begin(), entries.end()});
    return dict;
  }

  std::optional<Value> path_string(Value segments) {
    std::string text;
    for (const Value segment : segments.items()) {
      if (!segment.is(Kind::string)) return std::nullopt;
      if (!text.empty() && !text.ends_with('/') && !text.ends_with('\\')) text += '/';
      text += segment.text();
    }
    return tree_.string(text.empty() ? "." : text);
  }

  void clean(const std::string& path, Value container) {
    if (container.is_sequence()) {
      for (std::size_t index = 0; Value& item : container.items())
        item = safe(join_path(path, std::to_string(index++)), item).value_or(Value());
      return;
    }
    Dict& dict = container.dict();
    std::vector<Dict::Entry> kept;
    for (const auto& [key, value] : dict) {
      const std::string below = join_path(path, key_text(key));
      const std::optional<Value> new_key = safe(below, key);
      if (!new_key || new_key->is(Kind::dict) || new_key->is(Kind::list)) continue;
      if (const std::optional<Value> new_value = safe(below, value)) kept.push_back({*new_key, *new_value});
    }
    dict.assign(kept);
    dict.attributes = safe(join_path(path, "<attributes>"), dict.attributes).value_or(Value());
  }

  Tree& tree_;
  std::unordered_map<const void*, std::optional<Value>> done_;
  std::deque<std::pair<std::string, Value>> pending_;
  Names object_paths_;  // of the objects that were simplified, outermost first
};

}  // namespace

std::vector<Simplified> make_safe(Checkpoint& checkpoint) {
  return in_file(checkpoint.origin.name, [&] {
    Simplifier simplifier(checkpoint.tree);
    const std::optional<Value> root = simplifier.run(checkpoint.root);
    if (!root)
      unsupported("the whole checkpoint is one {} object, and no part of it is safe to keep",
                  class_of(checkpoint.root));
    checkpoint.root = *root;
    return std::move(simplifier.report);
  });
}

}  // namespace ckpt
