#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <set>
#include <unordered_map>

#include "ckpt/value.hpp"

#include "base/fail.hpp"
#include "tree/texts.hpp"

namespace ckpt {
namespace {

using Renaming = std::pair<std::string_view, std::string_view>;

// Pickle protocol 2 still writes these Python 2 names. Only those that matter here are listed.
constexpr auto kRenamedModules = std::to_array<Renaming>({
    {"__builtin__", "builtins"},
    {"copy_reg", "copyreg"},
    {"UserString", "collections"},
    {"UserList", "collections"},
    {"UserDict", "collections"},
    {"cPickle", "pickle"},
    {"commands", "subprocess"},
});
constexpr auto kRenamedBuiltins =
    std::to_array<Renaming>({{"xrange", "range"}, {"long", "int"}, {"unicode", "str"}});

std::string_view renamed(std::span<const Renaming> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Renaming::first);
  return found != table.end() ? found->second : name;
}

/// Copies each node as an empty shell when first met and fills it later, so no recursion is needed.
class Copier {
 public:
  explicit Copier(Tree& tree) : tree_(tree) {}

  Value copy(Value root) {
    const Value result = shell(root);
    while (!unfilled_.empty()) {
      const auto [from, to] = unfilled_.back();
      unfilled_.pop_back();
      fill(from, to);
    }
    // Keys are hashed by content, so dicts are filled only after every tuple is complete.
    for (const auto& [dict, entries] : entries_) dict->assign(entries);
    return result;
  }

 private:
  Value shell(Value from) {
    if (from.identity() == nullptr) return from;
    const auto [slot, is_new] = copies_.try_emplace(from.identity());
    if (is_new) {
      slot->second = empty_like(from);
      unfilled_.emplace_back(from, slot->second);
    }
    return slot->second;
  }

  Value empty_like(Value from) {
    switch (from.kind()) {
      case Kind::tuple:
      case Kind::list:
      case Kind::set:
      case Kind::frozenset: return tree_.collection(from.kind(), from.items());
      case Kind::dict: return from.dict().ordered ? tree_.ordered_dict() : tree_.dict();
      case Kind::global: return tree_.global(from.global().module, from.global().name);
      case Kind::object: return tree_.object({.construction = from.object().construction});
      case Kind::tensor: return tree_.tensor(from.tensor_object());
      case Kind::storage: return tree_.storage(from.tensor_object());
      default:
        return from.is_python2_string() ? tree_.python2_string(from.text())
                                        : copy_text(tree_, from.kind(), from);
    }
  }

  void fill(Value from, Value to) {
    switch (from.kind()) {
      case Kind::tuple:
      case Kind::list:
      case Kind::set:
      case Kind::frozenset:
        for (Value& item : to.items()) item = shell(item);
        break;
      case Kind::dict: fill(from.dict(), to.dict()); break;
      case Kind::object: fill(from.object(), to.object()); break;
      case Kind::tensor:
      case Kind::storage: {
        TensorObject& tensor = to.tensor_object();
        for (Value* field : {&tensor.python_class, &tensor.attributes, &tensor.quantizer})
          *field = shell(*field);
        break;
      }
      default: break;
    }
  }

  void fill(const Dict& from, Dict& to) {
    std::vector<Dict::Entry> entries;
    for (const auto& [key, value] : from) entries.push_back({shell(key), shell(value)});
    entries_.emplace_back(&to, std::move(entries));
    to.attributes = shell(from.attributes);
  }

  void fill(const Object& from, Object& to) {
    for (const auto field :
         {&Object::callable, &Object::arguments, &Object::keywords, &Object::state_setter}) {
      to.*field = shell(from.*field);
    }
    for (const Value item : from.items) to.items.push_back(shell(item));
    fill(from.entries, to.entries);
    if (from.state) to.state = shell(*from.state);
  }

  Tree& tree_;
  std::unordered_map<const void*, Value> copies_;
  std::vector<std::pair<Value, Value>> unfilled_;
  std::vector<std::pair<Dict*, std::vector<Dict::Entry>>> entries_;
};

}  // namespace

// Deques, because nodes must never move.
struct Tree::Nodes {
  std::deque<std::string> texts;
  std::deque<DeferredText> deferred_texts;
  std::deque<std::vector<Value>> collections;
  std::deque<Dict> dicts;
  std::deque<Object> objects;
  std::deque<TensorObject> tensors;
  std::deque<Global> globals;
  std::map<std::pair<std::string_view, std::string_view>, Global*> globals_by_name;
};

Tree::Tree() : nodes_(std::make_unique<Nodes>()) {}
Tree::Tree(Tree&&) noexcept = default;
Tree& Tree::operator=(Tree&&) noexcept = default;
Tree::~Tree() = default;

Value Tree::text(Kind kind, std::string content) {
  if (kind < Kind::big_integer || kind > Kind::bytearray)
    bad_request("cannot create a value of type {} from text", kind_name(kind));
  return {kind, &nodes_->texts.emplace_back(std::move(content))};
}

Value Tree::text(Kind kind, SourcePtr content) {
  Value value = text(kind, std::string());
  value.node_ = &nodes_->deferred_texts.emplace_back(std::move(content));
  value.deferred_ = true;
  return value;
}

Value Tree::python2_string(std::string bytes) {
  Value value = text(Kind::string, std::move(bytes));
  value.python2_ = true;
  return value;
}

Value Tree::collection(Kind kind, std::vector<Value> items) {
  if (kind < Kind::tuple || kind > Kind::frozenset)
    bad_request("cannot create a value of type {} from a list of items", kind_name(kind));
  return {kind, &nodes_->collections.emplace_back(std::move(items))};
}

Value Tree::dict() {
  return {Kind::dict, &nodes_->dicts.emplace_back()};
}

Value Tree::ordered_dict() {
  const Value value = dict();
  value.dict().ordered = true;
  return value;
}

Value Tree::global(std::string_view module, std::string_view name) {
  if (const auto known = nodes_->globals_by_name.find({module, name}); known != nodes_->globals_by_name.end())
    return {Kind::global, known->second};
  const std::string_view current_name = module == "__builtin__" ? renamed(kRenamedBuiltins, name) : name;
  Global& added = nodes_->globals.emplace_back(
      Global{std::string(module), std::string(name),
             fmt::format("{}.{}", renamed(kRenamedModules, module), current_name)});
  nodes_->globals_by_name[{added.module, added.name}] = &added;
  return {Kind::global, &added};
}

Value Tree::object(Object object) {
  return {Kind::object, &nodes_->objects.emplace_back(std::move(object))};
}

Value Tree::call(Value callable, std::vector<Value> arguments) {
  return object({.callable = callable, .arguments = tuple(std::move(arguments))});
}

Value Tree::tensor(Tensor tensor) {
  return this->tensor(TensorObject{.tensor = std::move(tensor)});
}

Value Tree::tensor(TensorObject tensor) {
  return {Kind::tensor, &nodes_->tensors.emplace_back(std::move(tensor))};
}

Value Tree::storage(TensorObject elements) {
  return {Kind::storage, &nodes_->tensors.emplace_back(std::move(elements))};
}

Value Tree::copy(Value value) {
  return Copier(*this).copy(value);
}

std::vector<std::string> Tree::global_names() const {
  std::set<std::string> names;
  for (const Global& global : nodes_->globals) names.insert(global.qualified_name);
  return {names.begin(), names.end()};
}

}  // namespace ckpt
