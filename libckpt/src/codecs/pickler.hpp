#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "ckpt/value.hpp"

#include "base/identity_map.hpp"
#include "codecs/pickle_opcodes.hpp"

namespace ckpt {

/// Writes a pickle from the values of a Tree, and from parts that exist only while they are written. The
/// latter spare a format from building several objects for each of a million tensors or chunks.
///
/// A part is a Value, or a function that writes one value.
class Pickler {
 public:
  /// Writes the call that rebuilds a tensor or a storage.
  using WriteTensor = std::function<void(Pickler&, Value)>;

  /// Uses protocol 2, which torch.load's `weights_only` machine follows, wherever the content allows.
  /// `content` writes one value, and may be called twice.
  [[nodiscard]] static SourcePtr pickle(const std::function<void(Pickler&)>& content,
                                        const WriteTensor& write_tensor = {});

  /// Whatever was written before is referred to, so shared values stay shared.
  void write(Value value);
  template <std::invocable Part>
  void write(const Part& part) {
    part();
  }

  void text(std::string_view utf8);
  void global(std::string_view module, std::string_view name) { write(scratch_.global(module, name)); }

  /// `write_items` writes `size` values.
  template <std::invocable Items>
  void tuple_of(std::size_t size, const Items& write_items) {
    if (tuple_op(size) == Op::TUPLE) emit(Op::MARK);
    write_items();
    emit(tuple_op(size));
  }

  template <typename... Parts>
  void tuple(const Parts&... parts) {
    tuple_of(sizeof...(parts), [&] { (write(parts), ...); });
  }

  /// Writes `part` the first time that it gets this key, and refers to it from then on.
  template <std::invocable Part>
  void once(const void* key, const Part& part) {
    if (recall(key)) return;
    part();
    remember(key);
  }

  /// Gives the latest value a place in the reader's memo, as Python does with every object.
  void memoize();
  void emit(Op op) { out_ += static_cast<char>(op); }

 private:
  /// Pending work is kept on a stack, so that depth costs no call stack.
  struct Step {
    enum class Action : std::uint8_t { write, emit, remember };
    Action action;
    Op op = Op::STOP;
    Value value;
  };

  Pickler(const WriteTensor& write_tensor, unsigned protocol);

  [[nodiscard]] static Op tuple_op(std::size_t size);
  SourcePtr finish();

  void emit_indexed(Op one_byte, Op four_bytes, std::size_t number);
  void remember(const void* key);
  bool recall(const void* key);

  void begin(Value value);
  void begin_construction(Value value);
  void remember_and_fill(Value value);

  void write_integer(std::int64_t number);
  void write_sized(Op short_form, Op long_form, const std::string& bytes);
  void write_text_size(std::uint64_t size);
  void write_string(Value value);
  void write_global(const Global& global);
  void write_tensor(Value value);
  Value as_latin1_text(Value bytes);

  void then(Op op) { steps_.push_back({Step::Action::emit, op, {}}); }
  void then(Value value) { steps_.push_back({.action = Step::Action::write, .value = value}); }
  void then_tuple(const std::vector<Value>& items);
  void then_call(std::string_view module, std::string_view name, const std::vector<Value>& arguments);
  void then_construct(const Object& object);
  void then_append(const std::vector<Value>& items);
  void then_set(const Dict& dict);
  void then_fill(Value value);

  const WriteTensor& write_tensor_;
  unsigned protocol_;
  Tree scratch_;
  Value latin1_ = scratch_.string("latin1");
  std::vector<SourcePtr> parts_;  // all that comes before `out_`
  std::string out_;
  std::vector<Step> steps_;
  std::size_t memoized_ = 0;
  IdentityMap memo_;
  std::unordered_map<const void*, std::size_t> under_construction_;  // the memo's size at the latest start
  unsigned open_tensors_ = 0;
  bool met_nested_name_ = false;
};

}  // namespace ckpt
