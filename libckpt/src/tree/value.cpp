#include "ckpt/value.hpp"

#include "base/fail.hpp"
#include "tree/texts.hpp"

namespace ckpt {

std::string_view kind_name(Kind kind) {
  switch (kind) {
    case Kind::none: return "None";
    case Kind::boolean: return "bool";
    case Kind::integer:
    case Kind::big_integer: return "int";
    case Kind::real: return "float";
    case Kind::string: return "str";
    case Kind::bytes: return "bytes";
    case Kind::bytearray: return "bytearray";
    case Kind::tuple: return "tuple";
    case Kind::list: return "list";
    case Kind::set: return "set";
    case Kind::frozenset: return "frozenset";
    case Kind::dict: return "dict";
    case Kind::global: return "class";
    case Kind::object: return "object";
    case Kind::tensor: return "tensor";
    case Kind::storage: return "storage";
  }
  return "unknown";
}

Value Value::boolean(bool value) {
  Value result = integer(value ? 1 : 0);
  result.kind_ = Kind::boolean;
  return result;
}

Value Value::integer(std::int64_t value) {
  Value result;
  result.kind_ = Kind::integer;
  result.integer_ = value;
  return result;
}

Value Value::real(double value) {
  Value result;
  result.kind_ = Kind::real;
  result.real_ = value;
  return result;
}

void Value::mismatch(std::string_view expected) const {
  corrupt("unexpected content: found {} where {} was expected", kind_name(kind_), expected);
}

bool Value::is_string(std::string_view expected) const {
  return kind_ == Kind::string && (!deferred_ || text_size(*this) == expected.size()) && text() == expected;
}

bool Value::is_global(std::string_view qualified_name) const {
  return kind_ == Kind::global && global().qualified_name == qualified_name;
}

bool Value::as_bool() const {
  if (kind_ != Kind::boolean && kind_ != Kind::integer) mismatch("bool");
  return integer_ != 0;
}

std::int64_t Value::as_integer() const {
  if (kind_ != Kind::integer) mismatch("a 64-bit int");
  return integer_;
}

double Value::as_real() const {
  if (kind_ == Kind::integer) return static_cast<double>(integer_);
  if (kind_ != Kind::real) mismatch("float");
  return real_;
}

const std::string& Value::text() const {
  if (kind_ < Kind::big_integer || kind_ > Kind::bytearray) mismatch("str");
  return deferred_ ? static_cast<const DeferredText*>(node_)->text.get()
                   : *static_cast<const std::string*>(node_);
}

SourcePtr Value::text_source() const {
  return deferred_ ? static_cast<const DeferredText*>(node_)->source : nullptr;
}

std::vector<Value>& Value::items() const {
  if (kind_ < Kind::tuple || kind_ > Kind::frozenset) mismatch("list");
  return *static_cast<std::vector<Value>*>(node_);
}

Dict& Value::dict() const {
  Dict* entries = mapping();
  if (entries == nullptr) mismatch("dict");
  return *entries;
}

const Global& Value::global() const {
  if (kind_ != Kind::global) mismatch("a class name");
  return *static_cast<const Global*>(node_);
}

Object& Value::object() const {
  if (kind_ != Kind::object) mismatch("object");
  return *static_cast<Object*>(node_);
}

TensorObject& Value::tensor_object() const {
  if (kind_ != Kind::tensor && kind_ != Kind::storage) mismatch("tensor");
  return *static_cast<TensorObject*>(node_);
}

const Tensor& Value::tensor() const {
  return tensor_object().tensor;
}

Dict* Value::mapping() const {
  if (kind_ == Kind::dict) return static_cast<Dict*>(node_);
  if (kind_ != Kind::object) return nullptr;
  Object& recipe = object();
  if (!recipe.entries.empty()) return &recipe.entries;
  // C++'s torch::pickle_save passes each dict through this function, which returns it unchanged.
  if (recipe.callable.is_global("torch.jit._pickle.restore_type_tag") && !recipe.arguments.items().empty()) {
    const Value tagged = recipe.arguments.items().front();
    if (tagged.is(Kind::dict)) return static_cast<Dict*>(tagged.node_);
  }
  return nullptr;
}

const Value* Value::find(std::string_view key) const {
  const auto find_in = [key](Value holder) {
    return holder.is(Kind::dict) ? holder.dict().find(key) : nullptr;
  };
  if (const Dict* entries = mapping()) return entries->find(key);
  if (kind_ != Kind::object) return nullptr;
  // torch.fx pickles a GraphModule as a call whose first argument is the module's attributes.
  if (const Value builder = object().callable; builder.is(Kind::global) &&
                                               builder.global().module == "torch.fx.graph_module" &&
                                               !object().arguments.items().empty())
    return find_in(object().arguments.items().front());
  const Value state = object().state.value_or(Value());
  // A class with __slots__ saves the pair (attributes, slots).
  if (state.is(Kind::tuple) && state.items().size() == 2) {
    const Value* slot = find_in(state.items()[1]);
    return slot != nullptr ? slot : find_in(state.items()[0]);
  }
  return find_in(state);
}

Value Value::get(std::string_view key) const {
  const Value* found = find(key);
  return found != nullptr ? *found : Value();
}

Value Value::at(std::string_view key) const {
  const Value* found = find(key);
  if (found == nullptr) corrupt("unexpected content: found {} without the key \"{}\"", kind_name(kind_), key);
  return *found;
}

Value Value::at(std::size_t index) const {
  if (index >= items().size()) {
    corrupt("unexpected content: found {} items where at least {} were expected", items().size(), index + 1);
  }
  return items()[index];
}

}  // namespace ckpt
