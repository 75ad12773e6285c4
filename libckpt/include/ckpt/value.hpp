// The Python values in a checkpoint. Several threads may read the values of one Tree at once. While a thread
// changes one of them or creates a new one, no other thread may use that Tree.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/tensor.hpp"

namespace ckpt {

/// The Python type of a Value.
enum class Kind : std::uint8_t {
  none,
  boolean,
  integer,
  real,
  big_integer,  ///< An int that does not fit in 64 bits. text() is its little-endian two's complement.
  string,
  bytes,
  bytearray,
  tuple,
  list,
  set,
  frozenset,
  dict,
  global,  ///< The name of a class or a function. It is never imported.
  object,  ///< The instructions for building an instance of a class. They are never run.
  tensor,
  storage,  ///< A storage that was saved by itself, held as a 1-D tensor of its elements.
};

/// Returns the name that messages use for a kind, such as "int" or "dict".
[[nodiscard]] std::string_view kind_name(Kind kind);

class Dict;
struct Global;
struct Object;
struct TensorObject;

/// Any value that a pickle can contain.
///
/// A Value behaves like a Python variable: copying it copies a reference, and a change made through one copy
/// is visible through all. It is valid as long as the Tree that created it.
///
/// An accessor throws ErrorKind::corrupt if the value is of another kind, so code that reads a file does not
/// have to check each kind first.
class Value {
 public:
  /// Creates None. None, booleans and numbers need no Tree; a Tree creates all other values.
  Value() = default;
  [[nodiscard]] static Value boolean(bool value);
  [[nodiscard]] static Value integer(std::int64_t value);
  [[nodiscard]] static Value real(double value);

  [[nodiscard]] Kind kind() const { return kind_; }
  [[nodiscard]] bool is(Kind kind) const { return kind_ == kind; }
  [[nodiscard]] bool is_none() const { return kind_ == Kind::none; }
  [[nodiscard]] bool is_sequence() const { return kind_ == Kind::tuple || kind_ == Kind::list; }
  /// Returns true if this is a string that equals `expected`.
  [[nodiscard]] bool is_string(std::string_view expected) const;
  /// Returns true if this is the class or the function with that Python 3 name, such as "torch.Size".
  [[nodiscard]] bool is_global(std::string_view qualified_name) const;
  /// Returns true for a `str` that Python 2 wrote. Its encoding is unknown, so the loader chooses one.
  [[nodiscard]] bool is_python2_string() const { return python2_; }

  /// Also accepts an integer, because old pickles store booleans as integers.
  [[nodiscard]] bool as_bool() const;
  [[nodiscard]] std::int64_t as_integer() const;
  /// Also accepts an integer.
  [[nodiscard]] double as_real() const;
  /// Returns the content of a string (in UTF-8), bytes, a bytearray or a big integer.
  [[nodiscard]] const std::string& text() const;
  /// Large strings and bytes, such as the data of a NumPy array, stay in their file until text() is called.
  /// This returns a source from which to stream such a value, and null for any other.
  [[nodiscard]] SourcePtr text_source() const;
  /// Returns the items of a tuple, a list, a set or a frozenset.
  [[nodiscard]] std::vector<Value>& items() const;
  /// Like mapping(), but throws instead of returning null.
  [[nodiscard]] Dict& dict() const;
  [[nodiscard]] const Global& global() const;
  [[nodiscard]] Object& object() const;
  /// tensor_object() and tensor() accept both a tensor and a storage.
  [[nodiscard]] TensorObject& tensor_object() const;
  [[nodiscard]] const Tensor& tensor() const;

  /// Returns the entries of a dict or of an instance of a dict subclass, and null for any other value.
  [[nodiscard]] Dict* mapping() const;
  /// Returns the entry of a mapping or the attribute of an object, and None if it does not exist.
  [[nodiscard]] Value get(std::string_view key) const;
  /// Like get(), but throws ErrorKind::corrupt if the entry or the attribute does not exist.
  [[nodiscard]] Value at(std::string_view key) const;
  /// Returns an item of a tuple or a list. Throws ErrorKind::corrupt if the index is out of range.
  [[nodiscard]] Value at(std::size_t index) const;

  /// Like Python's `id`: two Values have the same identity if they refer to the same object. It is null for
  /// None, booleans, floats and integers that fit in 64 bits.
  [[nodiscard]] const void* identity() const { return kind_ > Kind::real ? node_ : nullptr; }

 private:
  friend class Tree;
  Value(Kind kind, void* node) : kind_(kind), node_(node) {}
  [[nodiscard]] const Value* find(std::string_view key) const;
  [[noreturn]] void mismatch(std::string_view expected) const;

  Kind kind_ = Kind::none;
  bool python2_ = false;
  bool deferred_ = false;
  union {
    std::int64_t integer_ = 0;
    double real_;
    void* node_;
  };
};

/// A Python dict. Entries stay in insertion order, and keys may be of any kind.
class Dict {
 public:
  struct Entry {
    Value key;
    Value value;
  };

  Dict();
  Dict(Dict&&) noexcept;
  Dict& operator=(Dict&&) noexcept;
  ~Dict();

  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  [[nodiscard]] bool empty() const { return entries_.empty(); }
  [[nodiscard]] auto begin() const { return entries_.cbegin(); }
  [[nodiscard]] auto end() const { return entries_.cend(); }

  /// Returns null if the key is absent. Numbers, strings, bytes and tuples are compared by kind and value,
  /// and other keys by identity. The pointer is valid until the dict changes.
  [[nodiscard]] const Value* find(Value key) const;
  [[nodiscard]] const Value* find(std::string_view key) const;
  [[nodiscard]] bool contains(std::string_view key) const { return find(key) != nullptr; }

  /// Adds or replaces an entry. An existing key keeps its position.
  void set(Value key, Value value);
  /// Replaces all entries.
  void assign(const std::vector<Entry>& entries);

  bool ordered = false;  ///< True for an OrderedDict.
  Value attributes;      ///< A dict of an OrderedDict's attributes, such as `_metadata`, or None.

 private:
  struct Index;
  std::vector<Entry> entries_;
  std::unique_ptr<Index> index_;  // small dicts are searched without one
};

/// The name of a class or a function in a pickle.
struct Global {
  std::string module;  ///< The module as the pickle spells it, which may be its Python 2 name.
  std::string name;
  std::string qualified_name;  ///< "module.name", with Python 3's names.
};

/// The instructions with which a pickle builds an object. They are kept so that the object can be written
/// back without knowing its class.
struct Object {
  enum class Construction : std::uint8_t {
    call,           ///< callable(*arguments)
    allocate,       ///< callable.__new__(callable, *arguments, **keywords)
    old_instance,   ///< An instance of a Python 2 classic class.
    persistent_id,  ///< A reference to data outside the pickle; `arguments` is the id.
  };

  Construction construction = Construction::call;
  Value callable;
  Value arguments;             ///< A tuple.
  Value keywords;              ///< A dict or None.
  std::vector<Value> items;    ///< The items that are appended after construction.
  Dict entries;                ///< The dict entries that are set after construction.
  std::optional<Value> state;  ///< The argument of `__setstate__`, usually a dict of attributes.
  Value state_setter;          ///< A function to call instead of `__setstate__`, or None.
};

/// A tensor with the properties that Python saves along with its elements.
struct TensorObject {
  Tensor tensor;
  std::string device = "cpu";
  bool requires_grad = false;
  bool parameter = false;  ///< True for an nn.Parameter.
  bool untyped = false;    ///< True if a Kind::storage is an UntypedStorage.
  /// True if the tensor was pickled as a CPU copy plus the name of `device`, as PyTorch does for devices such
  /// as XLA.
  bool saved_through_cpu = false;
  Value python_class;  ///< The class of a Tensor subclass or of a Tensor with attributes, or None.
  Value attributes;
  Value quantizer;  ///< For a quantized tensor: (scheme, scale, zero_point[, axis]).
};

/// Creates and owns values. They are all freed together, so cycles do not leak and deep nesting cannot
/// overflow the stack.
///
/// Moving a Tree keeps its Values valid. Do not store a Value in a container of another Tree; store a copy()
/// of it instead.
class Tree {
 public:
  Tree();
  Tree(Tree&&) noexcept;
  Tree& operator=(Tree&&) noexcept;
  ~Tree();

  [[nodiscard]] Value string(std::string_view utf8) { return text(Kind::string, std::string(utf8)); }
  /// Creates a Python 2 `str`. See Value::is_python2_string().
  [[nodiscard]] Value python2_string(std::string bytes);
  /// Creates a string, bytes, a bytearray or a big integer. Throws ErrorKind::bad_request for other kinds.
  [[nodiscard]] Value text(Kind kind, std::string content);
  /// The same, with content that is read only when it is needed.
  [[nodiscard]] Value text(Kind kind, SourcePtr content);
  [[nodiscard]] Value tuple(std::vector<Value> items) { return collection(Kind::tuple, std::move(items)); }
  [[nodiscard]] Value list(std::vector<Value> items = {}) { return collection(Kind::list, std::move(items)); }
  /// Creates a tuple, a list, a set or a frozenset. Throws ErrorKind::bad_request for other kinds.
  [[nodiscard]] Value collection(Kind kind, std::vector<Value> items);
  [[nodiscard]] Value dict();
  [[nodiscard]] Value ordered_dict();
  [[nodiscard]] Value global(std::string_view module, std::string_view name);
  [[nodiscard]] Value object(Object object);
  /// Creates the object that `callable(*arguments)` would build when the pickle is loaded.
  [[nodiscard]] Value call(Value callable, std::vector<Value> arguments);
  [[nodiscard]] Value tensor(Tensor tensor);
  [[nodiscard]] Value tensor(TensorObject tensor);
  [[nodiscard]] Value storage(TensorObject elements);

  /// Does `dict[key] = value`. Throws ErrorKind::corrupt if `dict` is not a mapping.
  void set(Value dict, std::string_view key, Value value) { dict.dict().set(string(key), value); }

  /// Copies a value of any Tree deeply into this one. Shared references and cycles are preserved, and tensor
  /// data is shared, not copied.
  [[nodiscard]] Value copy(Value value);

  /// Returns the sorted qualified names of all globals that this Tree has created, including those that
  /// nothing refers to any more.
  [[nodiscard]] std::vector<std::string> global_names() const;

 private:
  struct Nodes;
  std::unique_ptr<Nodes> nodes_;
};

}  // namespace ckpt
