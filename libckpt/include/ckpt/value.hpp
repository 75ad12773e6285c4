#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/tensor.hpp"

namespace ckpt {

enum class Kind : std::uint8_t {
  none,
  boolean,
  integer,
  real,
  big_integer,  ///< One that does not fit 64 bits; text() is its little-endian two's complement.
  string,
  bytes,
  bytearray,
  tuple,
  list,
  set,
  frozenset,
  dict,
  global,  ///< The name of a class or function. It is never looked up.
  object,  ///< The recipe for an instance of a class. It is never run.
  tensor,
  storage,  ///< A bare storage, held as the 1-D tensor of its elements.
};

[[nodiscard]] std::string_view kind_name(Kind kind);

class Dict;
struct Global;
struct Object;
struct TensorObject;

/// Anything that a pickle can say.
///
/// A Value behaves like a Python variable: copying it copies a reference, and a change made through one
/// copy shows in all. It is valid as long as the Tree that made it. An accessor throws
/// ErrorKind::corrupt when the value is of another kind, so readers can take a file's structure on trust.
class Value {
 public:
  /// None.
  Value() = default;
  [[nodiscard]] static Value boolean(bool value);
  [[nodiscard]] static Value integer(std::int64_t value);
  [[nodiscard]] static Value real(double value);

  [[nodiscard]] Kind kind() const { return kind_; }
  [[nodiscard]] bool is(Kind kind) const { return kind_ == kind; }
  [[nodiscard]] bool is_none() const { return kind_ == Kind::none; }
  [[nodiscard]] bool is_sequence() const { return kind_ == Kind::tuple || kind_ == Kind::list; }
  [[nodiscard]] bool is_string(std::string_view expected) const;
  /// Whether this is the global of that Python 3 name, such as "torch.Size".
  [[nodiscard]] bool is_global(std::string_view qualified_name) const;
  /// Whether this is a string that Python 2 wrote, which each reader decodes by its own choice.
  [[nodiscard]] bool is_python2_string() const { return python2_; }

  /// Takes an integer too, as old pickles have no booleans.
  [[nodiscard]] bool as_bool() const;
  [[nodiscard]] std::int64_t as_integer() const;
  /// Takes an integer too.
  [[nodiscard]] double as_real() const;
  /// The content of a string (UTF-8), bytes, a bytearray or a big integer.
  [[nodiscard]] const std::string& text() const;
  /// The items of a tuple, list, set or frozenset.
  [[nodiscard]] std::vector<Value>& items() const;
  /// The entries of a dict, or of an object that mapping() sees through.
  [[nodiscard]] Dict& dict() const;
  [[nodiscard]] const Global& global() const;
  [[nodiscard]] Object& object() const;
  [[nodiscard]] TensorObject& tensor_object() const;
  [[nodiscard]] const Tensor& tensor() const;

  /// The entries of a dict or of an instance of a dict subclass; null for anything else.
  [[nodiscard]] Dict* mapping() const;
  /// The entry of a mapping, or the attribute of an object; None if there is no such thing.
  [[nodiscard]] Value get(std::string_view key) const;
  /// The same, but throws if there is no such thing.
  [[nodiscard]] Value at(std::string_view key) const;
  /// The item of a sequence; throws if it is too short.
  [[nodiscard]] Value at(std::size_t index) const;

  /// Python's `id`: equal for two references to one node. Null for None, booleans and numbers.
  [[nodiscard]] const void* identity() const { return kind_ > Kind::real ? node_ : nullptr; }

 private:
  friend class Tree;
  Value(Kind kind, void* node) : kind_(kind), node_(node) {}
  [[nodiscard]] const Value* find(std::string_view key) const;
  [[noreturn]] void mismatch(std::string_view expected) const;

  Kind kind_ = Kind::none;
  bool python2_ = false;
  union {
    std::int64_t integer_ = 0;
    double real_;
    void* node_;
  };
};

/// A Python dict: entries in the order of insertion, with keys of any kind.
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

  /// Null if the key is absent. Numbers, text and tuples are compared by value, the rest by identity.
  [[nodiscard]] const Value* find(Value key) const;
  [[nodiscard]] const Value* find(std::string_view key) const;
  [[nodiscard]] bool contains(std::string_view key) const { return find(key) != nullptr; }

  /// A key that is present keeps its position.
  void set(Value key, Value value);
  /// Replaces all entries.
  void assign(const std::vector<Entry>& entries);

  bool ordered = false;  ///< An OrderedDict.
  Value attributes;      ///< An OrderedDict's own attributes, such as `_metadata`: a dict or None.

 private:
  struct Index;
  std::vector<Entry> entries_;
  std::unique_ptr<Index> index_;  // small dicts are searched without one
};

struct Global {
  std::string module;  ///< As written, which may be Python 2's name.
  std::string name;
  std::string qualified_name;  ///< "module.name" as Python 3 knows it.
};

/// How a pickle would build an object, kept so that it can be written back without knowing the class.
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
  std::vector<Value> items;    ///< Appended after construction.
  Dict entries;                ///< Set after construction.
  std::optional<Value> state;  ///< For `__setstate__`; usually the dict of attributes.
  Value state_setter;          ///< Takes the place of `__setstate__`, unless None.
};

/// A tensor, and what Python keeps beside its elements.
struct TensorObject {
  Tensor tensor;
  std::string device = "cpu";
  bool requires_grad = false;
  bool parameter = false;  ///< An nn.Parameter.
  bool untyped = false;    ///< For Kind::storage: an UntypedStorage.
  /// Pickled as a CPU copy with the name of `device`, as PyTorch saves the tensors of XLA and the like.
  bool saved_through_cpu = false;
  Value python_class;  ///< Set for a subclass of Tensor, and for a Tensor with attributes.
  Value attributes;
  Value quantizer;  ///< For a quantized tensor: (scheme, scale, zero_point[, axis]).
};

/// Owns nodes. They are freed together, so cycles do not leak and depth costs no stack.
/// Moving a Tree keeps its Values valid. A Value must not be stored in a node of another Tree: use copy().
class Tree {
 public:
  Tree();
  Tree(Tree&&) noexcept;
  Tree& operator=(Tree&&) noexcept;
  ~Tree();

  [[nodiscard]] Value string(std::string_view utf8) { return text(Kind::string, std::string(utf8)); }
  [[nodiscard]] Value python2_string(std::string bytes);
  /// A string, bytes, a bytearray or a big integer.
  [[nodiscard]] Value text(Kind kind, std::string content);
  [[nodiscard]] Value tuple(std::vector<Value> items) { return collection(Kind::tuple, std::move(items)); }
  [[nodiscard]] Value list(std::vector<Value> items = {}) { return collection(Kind::list, std::move(items)); }
  /// A tuple, list, set or frozenset.
  [[nodiscard]] Value collection(Kind kind, std::vector<Value> items);
  [[nodiscard]] Value dict();
  [[nodiscard]] Value ordered_dict();
  [[nodiscard]] Value global(std::string_view module, std::string_view name);
  [[nodiscard]] Value object(Object object);
  /// The object `callable(*arguments)`.
  [[nodiscard]] Value call(Value callable, std::vector<Value> arguments);
  [[nodiscard]] Value tensor(Tensor tensor);
  [[nodiscard]] Value tensor(TensorObject tensor);
  [[nodiscard]] Value storage(TensorObject elements);

  /// `dict[key] = value`.
  void set(Value dict, std::string_view key, Value value) { dict.dict().set(string(key), value); }

  /// A deep copy of a value of any Tree, with its sharing and cycles. Tensor bytes are not copied.
  [[nodiscard]] Value copy(Value value);

  /// The qualified name of every global made here, sorted, whether or not anything still refers to it.
  [[nodiscard]] std::vector<std::string> global_names() const;

 private:
  struct Nodes;
  std::unique_ptr<Nodes> nodes_;
};

}  // namespace ckpt
