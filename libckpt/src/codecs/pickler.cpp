// Writes protocol 2, the only one that torch.load's `weights_only` machine follows. Pending work is kept on a
// stack of steps, so that depth costs no call stack.

#include <algorithm>
#include <array>
#include <limits>
#include <unordered_map>

#include "base/fail.hpp"
#include "codecs/latin1.hpp"
#include "codecs/pickle.hpp"
#include "codecs/pickle_opcodes.hpp"
#include "io/concatenation.hpp"
#include "tree/texts.hpp"

namespace ckpt {
namespace {

struct Step {
  enum class Action : std::uint8_t { write, emit, remember };
  Action action;
  Op op = Op::STOP;
  Value value;
};

class Writer {
 public:
  Writer(const std::function<Value(Value)>& lower, unsigned protocol) : lower_(lower), protocol_(protocol) {}

  SourcePtr run(Value root) {
    emit(Op::PROTO);
    append<std::uint8_t>(out_, protocol_);
    steps_.push_back({.action = Step::Action::write, .value = root});
    while (!steps_.empty()) {
      const Step step = steps_.back();
      steps_.pop_back();
      const auto first_new = static_cast<std::ptrdiff_t>(steps_.size());
      switch (step.action) {
        case Step::Action::write: write(step.value); break;
        case Step::Action::emit: emit(step.op); break;
        case Step::Action::remember: remember_and_fill(step.value); break;
      }
      std::reverse(steps_.begin() + first_new, steps_.end());
    }
    emit(Op::STOP);
    parts_.push_back(memory_source({}, std::move(out_)));
    return concatenation(std::move(parts_));
  }

  /// Python resolves a name such as "Outer.Inner" only from protocol 4 on.
  bool met_nested_name() const { return met_nested_name_; }

 private:
  void emit(Op op) { out_ += static_cast<char>(op); }
  void then(Op op) { steps_.push_back({Step::Action::emit, op, {}}); }
  void then(Value value) { steps_.push_back({.action = Step::Action::write, .value = value}); }
  void then_remember(Value value) { steps_.push_back({.action = Step::Action::remember, .value = value}); }

  void emit_indexed(Op one_byte, Op four_bytes, std::size_t number) {
    if (number > std::numeric_limits<std::uint32_t>::max())
      unsupported("a pickled value is larger than 4 GiB");
    emit(number < 256 ? one_byte : four_bytes);
    number < 256 ? append<std::uint8_t>(out_, number) : append<std::uint32_t>(out_, number);
  }

  bool recall(Value value) {
    const auto found = memo_.find(value.identity());
    if (found != memo_.end()) emit_indexed(Op::BINGET, Op::LONG_BINGET, found->second);
    return found != memo_.end();
  }

  void write(Value value) {
    if (value.identity() != nullptr && recall(value)) return;
    switch (value.kind()) {
      case Kind::none: emit(Op::NONE); return;
      case Kind::boolean: emit(value.as_bool() ? Op::NEWTRUE : Op::NEWFALSE); return;
      case Kind::integer: write_integer(value.as_integer()); return;
      case Kind::real:
        emit(Op::BINFLOAT);
        append<std::uint64_t>(out_, __builtin_bswap64(std::bit_cast<std::uint64_t>(value.as_real())));
        return;
      case Kind::big_integer: write_sized(Op::LONG1, Op::LONG4, value.text()); break;
      case Kind::string: write_string(value); break;
      case Kind::global: write_global(value.global()); break;
      case Kind::list: emit(Op::EMPTY_LIST); break;
      case Kind::dict:
        value.dict().ordered ? then_call("collections", "OrderedDict", {}) : emit(Op::EMPTY_DICT);
        break;
      case Kind::bytes: then_call("_codecs", "encode", {as_latin1_text(value), latin1_}); break;
      case Kind::bytearray:
        then_call("__builtin__", "bytearray", {copy_text(scratch_, Kind::bytes, value)});
        break;
      case Kind::set:
      case Kind::frozenset:
        begin_construction(value);
        then_call("__builtin__", kind_name(value.kind()), {scratch_.list(value.items())});
        break;
      case Kind::tuple:
        begin_construction(value);
        then_tuple(value.items());
        break;
      case Kind::object:
        begin_construction(value);
        then_construct(value.object());
        break;
      case Kind::tensor:
      case Kind::storage:
        if (!lower_) bad_request("this pickle cannot hold tensors");
        begin_construction(value);
        then(lower_(value));
        break;
    }
    then_remember(value);
  }

  void write_integer(std::int64_t number) {
    if (std::in_range<std::uint8_t>(number)) {
      emit(Op::BININT1);
      append<std::uint8_t>(out_, number);
    } else if (std::in_range<std::uint16_t>(number)) {
      emit(Op::BININT2);
      append<std::uint16_t>(out_, number);
    } else if (std::in_range<std::int32_t>(number)) {
      emit(Op::BININT);
      append<std::int32_t>(out_, number);
    } else {
      emit_indexed(Op::LONG1, Op::LONG4, sizeof number);
      append<std::int64_t>(out_, number);
    }
  }

  void write_sized(Op short_form, Op long_form, const std::string& bytes) {
    emit_indexed(short_form, long_form, bytes.size());
    out_ += bytes;
  }

  Value as_latin1_text(Value bytes) {
    const SourcePtr large = bytes.text_source();
    return large ? scratch_.text(Kind::string, latin1_to_utf8(large))
                 : scratch_.string(latin1_to_utf8(bytes.text()));
  }

  void write_string(Value value) {
    if (value.is_python2_string()) {
      write_sized(Op::SHORT_BINSTRING, Op::BINSTRING, value.text());
      return;
    }
    const std::uint64_t size = text_size(value);
    const bool huge = !std::in_range<std::uint32_t>(size);
    emit(huge ? Op::BINUNICODE8 : Op::BINUNICODE);
    huge ? append<std::uint64_t>(out_, size) : append<std::uint32_t>(out_, size);
    if (const SourcePtr large = value.text_source()) {
      parts_.insert(parts_.end(), {memory_source({}, std::exchange(out_, {})), large});
    } else {
      out_ += value.text();
    }
  }

  void write_global(const Global& global) {
    if (global.qualified_name.find('\n') != std::string::npos) corrupt("a class name holds a line break");
    met_nested_name_ = met_nested_name_ || global.name.find('.') != std::string::npos;
    emit(Op::GLOBAL);
    // From protocol 3 on, Python no longer translates its old names.
    const bool translate = protocol_ > 2 && global.module == "__builtin__";
    out_ += fmt::format("{}\n{}\n", translate ? "builtins" : global.module, global.name);
  }

  void then_tuple(const std::vector<Value>& items) {
    static constexpr std::array kBySize = {Op::EMPTY_TUPLE, Op::TUPLE1, Op::TUPLE2, Op::TUPLE3};
    if (items.size() >= kBySize.size()) then(Op::MARK);
    for (const Value item : items) then(item);
    then(items.size() < kBySize.size() ? kBySize[items.size()] : Op::TUPLE);
  }

  void then_call(std::string_view module, std::string_view name, const std::vector<Value>& arguments) {
    then(scratch_.global(module, name));
    then_tuple(arguments);
    then(Op::REDUCE);
  }

  void then_construct(const Object& object) {
    switch (object.construction) {
      case Object::Construction::persistent_id:
        then(object.arguments);
        then(Op::BINPERSID);
        break;
      case Object::Construction::old_instance:
        then(Op::MARK);
        then(object.callable);
        for (const Value argument : object.arguments.items()) then(argument);
        then(Op::OBJ);
        break;
      case Object::Construction::call:
        then(object.callable);
        then_tuple(object.arguments.items());
        then(Op::REDUCE);
        break;
      case Object::Construction::allocate:
        then(object.callable);
        then_tuple(object.arguments.items());
        if (!object.keywords.is_none()) then(object.keywords);
        then(object.keywords.is_none() ? Op::NEWOBJ : Op::NEWOBJ_EX);
        break;
    }
  }

  /// A value that is built from its parts can be remembered only after them, so a cycle through it starts
  /// it over. That ends if a list or dict on the cycle was remembered in between, and never otherwise.
  void begin_construction(Value value) {
    const auto [entry, is_first] = under_construction_.try_emplace(value.identity(), memo_.size());
    if (!is_first && std::exchange(entry->second, memo_.size()) == memo_.size()) {
      unsupported("a {} contains itself in a way that no pickle can express", kind_name(value.kind()));
    }
  }

  void remember_and_fill(Value value) {
    under_construction_.erase(value.identity());
    if (memo_.contains(value.identity())) {
      // A cycle has built it already; that one is the original.
      emit(Op::POP);
      recall(value);
      return;
    }
    emit_indexed(Op::BINPUT, Op::LONG_BINPUT, memo_.size());
    memo_.emplace(value.identity(), memo_.size());
    if (value.is(Kind::list)) then_append(value.items());
    if (value.is(Kind::dict)) then_set(value.dict());
    if (value.is(Kind::object)) then_fill(value);
  }

  void then_append(const std::vector<Value>& items) {
    if (items.empty()) return;
    then(Op::MARK);
    for (const Value item : items) then(item);
    then(Op::APPENDS);
  }

  void then_set(const Dict& dict) {
    if (!dict.empty()) {
      then(Op::MARK);
      for (const auto& [key, value] : dict) {
        then(key);
        then(value);
      }
      then(Op::SETITEMS);
    }
    if (dict.ordered && !dict.attributes.is_none()) {
      then(dict.attributes);
      then(Op::BUILD);
    }
  }

  void then_fill(Value value) {
    const Object& object = value.object();
    then_append(object.items);
    then_set(object.entries);
    if (!object.state) return;
    if (object.state_setter.is_none()) {
      then(*object.state);
      then(Op::BUILD);
    } else {
      then(object.state_setter);
      then_tuple({value, *object.state});
      then(Op::REDUCE);
      then(Op::POP);
    }
  }

  const std::function<Value(Value)>& lower_;
  unsigned protocol_;
  Tree scratch_;
  Value latin1_ = scratch_.string("latin1");
  std::vector<SourcePtr> parts_;  // all that comes before `out_`
  std::string out_;
  std::vector<Step> steps_;
  std::unordered_map<const void*, std::size_t> memo_;
  std::unordered_map<const void*, std::size_t> under_construction_;  // the memo's size at the latest start
  bool met_nested_name_ = false;
};

}  // namespace

SourcePtr write_pickle(Value root, const std::function<Value(Value)>& lower) {
  Writer writer(lower, 2);
  const SourcePtr pickle = writer.run(root);
  return writer.met_nested_name() ? Writer(lower, 4).run(root) : pickle;
}

}  // namespace ckpt
