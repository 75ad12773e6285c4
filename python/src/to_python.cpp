#include <unordered_map>

#include "base/fail.hpp"
#include "node.hpp"
#include "tree/paths.hpp"

namespace ckpt::python {
namespace {

nb::object owned(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

nb::bytes bytes_object(const std::string& bytes) {
  return nb::bytes(bytes.data(), bytes.size());
}

/// A `str` of Python 2 may hold any bytes.
nb::object string_object(Value value) {
  try {
    return decoded(value.text(), "surrogatepass");
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_UnicodeDecodeError)) throw;
    if (!value.is_python2_string()) corrupt("a string in the checkpoint is not UTF-8");
    return bytes_object(value.text());
  }
}

/// Like an unpickler, it remembers a mutable value before filling it, and any other after building it.
class Converter {
 public:
  Converter(const Node& root, nb::handle builder) : owner_(root.owner), builder_(builder) {}

  nb::object convert(Value value, const std::string& path) {
    // Far above the default depth limit, and far below what the stack holds.
    constexpr int kDeepest = 5000;
    if (const auto known = made_.find(value.identity()); known != made_.end()) return known->second;
    if (++depth_ > kDeepest) unsupported("the values are nested more than {} levels deep", kDeepest);
    nb::object made = make(value, path);
    --depth_;
    // A cycle may have built it in the meantime, and that one is the original.
    return value.identity() == nullptr ? made : made_.emplace(value.identity(), made).first->second;
  }

 private:
  nb::object make(Value value, const std::string& path) {
    switch (value.kind()) {
      case Kind::none: break;
      case Kind::boolean: return nb::bool_(value.as_bool());
      case Kind::integer: return nb::int_(value.as_integer());
      case Kind::real: return nb::float_(value.as_real());
      case Kind::big_integer:
        return nb::int_(0).attr("from_bytes")(bytes_object(value.text()), "little", nb::arg("signed") = true);
      case Kind::string: return string_object(value);
      case Kind::bytes: return bytes_object(value.text());
      case Kind::bytearray: return nb::bytearray(value.text().data(), value.text().size());
      case Kind::tuple: return nb::tuple(filled(nb::list(), value.items(), path));
      case Kind::list: return filled(remembered(value, nb::list()), value.items(), path);
      case Kind::set:
      case Kind::frozenset: return set_of(value, path);
      case Kind::dict: return dict_of(value, path);
      case Kind::global: {
        const auto& [module, name, qualified_name] = value.global();
        return builder_.attr("name")(decoded(module), decoded(name), decoded(qualified_name));
      }
      case Kind::object: return object_of(value, path);
      case Kind::tensor:
      case Kind::storage: {
        const TensorObject& tensor = value.tensor_object();
        return builder_.attr("tensor")(Node{owner_, value, path}, convert(tensor.python_class, path),
                                       convert(tensor.attributes, path), convert(tensor.quantizer, path));
      }
    }
    return nb::none();
  }

  template <typename Made>
  Made remembered(Value value, Made made) {
    made_.emplace(value.identity(), made);
    return made;
  }

  nb::list filled(nb::list list, const std::vector<Value>& items, const std::string& path) {
    for (const Value item : items) list.append(convert(item, join_path(path, std::to_string(list.size()))));
    return list;
  }

  nb::object key_of(Value key, const std::string& path) {
    nb::object made = convert(key, path);
    if (PyObject_Hash(made.ptr()) == -1) {
      PyErr_Clear();
      corrupt("a key or a set's item at {} is a {}, which Python cannot hash", path_text(path),
              kind_name(key.kind()));
    }
    return made;
  }

  nb::object set_of(Value value, const std::string& path) {
    nb::list items;
    for (const Value item : value.items()) items.append(key_of(item, path));
    return owned(value.is(Kind::set) ? PySet_New(items.ptr()) : PyFrozenSet_New(items.ptr()));
  }

  nb::object with_entries(nb::object mapping, const Dict& entries, const std::string& path) {
    for (const auto& [key, entry] : entries)
      mapping[key_of(key, path)] = convert(entry, join_path(path, key_text(key)));
    return mapping;
  }

  nb::object dict_of(Value value, const std::string& path) {
    const Dict& dict = value.dict();
    nb::object made =
        with_entries(remembered(value, dict.ordered ? ordered_dict_() : nb::dict()), dict, path);
    if (dict.ordered && dict.attributes.is(Kind::dict))
      with_entries(made.attr("__dict__"), dict.attributes.dict(), path);
    return made;
  }

  nb::object object_of(Value value, const std::string& path) {
    const Object& object = value.object();
    nb::object record =
        builder_.attr("record")(static_cast<int>(object.construction), convert(object.callable, path),
                                convert(object.arguments, path), convert(object.keywords, path));
    if (!made_.emplace(value.identity(), record).second) return record;
    filled(nb::cast<nb::list>(record.attr("items")), object.items, path);
    with_entries(record.attr("entries"), object.entries, path);
    record.attr("state") = convert(object.state.value_or(Value()), path);
    record.attr("state_setter") = convert(object.state_setter, path);
    return made_[value.identity()] = builder_.attr("finish")(record);
  }

  std::shared_ptr<Checkpoint> owner_;
  nb::handle builder_;
  nb::object ordered_dict_ = nb::module_::import_("collections").attr("OrderedDict");
  std::unordered_map<const void*, nb::object> made_;
  int depth_ = 0;
};

}  // namespace

nb::object to_python(const Node& node, nb::handle builder) {
  return in_file(node.owner->origin.name,
                 [&] { return Converter(node, builder).convert(node.value, node.path); });
}

}  // namespace ckpt::python
