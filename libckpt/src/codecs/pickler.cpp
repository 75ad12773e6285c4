#include "codecs/pickler.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "codecs/latin1.hpp"
#include "io/concatenation.hpp"
#include "tree/texts.hpp"

namespace ckpt {

SourcePtr Pickler::pickle(const std::function<void(Pickler&)>& content, const WriteTensor& write_tensor) {
  Pickler usual(write_tensor, 2);
  content(usual);
  if (!usual.met_nested_name_) return usual.finish();
  // Python resolves a name such as "Outer.Inner" only from protocol 4 on.
  Pickler newer(write_tensor, 4);
  content(newer);
  return newer.finish();
}

Pickler::Pickler(const WriteTensor& write_tensor, unsigned protocol)
    : write_tensor_(write_tensor), protocol_(protocol) {
  emit(Op::PROTO);
  append<std::uint8_t>(out_, protocol_);
}

SourcePtr Pickler::finish() {
  emit(Op::STOP);
  parts_.push_back(memory_source({}, std::move(out_)));
  return concatenation(std::move(parts_));
}

void Pickler::write(Value value) {
  const std::size_t outer_steps = steps_.size();
  then(value);
  while (steps_.size() > outer_steps) {
    const Step step = steps_.back();
    steps_.pop_back();
    const auto first_new = static_cast<std::ptrdiff_t>(steps_.size());
    switch (step.action) {
      case Step::Action::write: begin(step.value); break;
      case Step::Action::emit: emit(step.op); break;
      case Step::Action::remember: remember_and_fill(step.value); break;
    }
    std::reverse(steps_.begin() + first_new, steps_.end());
  }
}

void Pickler::text(std::string_view utf8) {
  write_text_size(utf8.size());
  out_ += utf8;
  memoize();
}

Op Pickler::tuple_op(std::size_t size) {
  static constexpr std::array kBySize = {Op::EMPTY_TUPLE, Op::TUPLE1, Op::TUPLE2, Op::TUPLE3};
  return size < kBySize.size() ? kBySize[size] : Op::TUPLE;
}

void Pickler::emit_indexed(Op one_byte, Op four_bytes, std::size_t number) {
  if (number > std::numeric_limits<std::uint32_t>::max()) unsupported("a pickled value is larger than 4 GiB");
  emit(number < 256 ? one_byte : four_bytes);
  number < 256 ? append<std::uint8_t>(out_, number) : append<std::uint32_t>(out_, number);
}

void Pickler::memoize() {
  emit_indexed(Op::BINPUT, Op::LONG_BINPUT, memoized_++);
}

void Pickler::remember(const void* key) {
  memo_.insert(key, memoized_);
  memoize();
}

bool Pickler::recall(const void* key) {
  const std::size_t* index = memo_.find(key);
  if (index != nullptr) emit_indexed(Op::BINGET, Op::LONG_BINGET, *index);
  return index != nullptr;
}

void Pickler::begin(Value value) {
  if (value.identity() != nullptr && recall(value.identity())) return;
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
      begin_construction(value);
      write_tensor(value);
      break;
  }
  steps_.push_back({.action = Step::Action::remember, .value = value});
}

/// A value that is built from its parts can be remembered only after them, so a cycle through it starts
/// it over. That ends if a list or dict on the cycle was remembered in between, and never otherwise.
void Pickler::begin_construction(Value value) {
  const auto [entry, is_first] = under_construction_.try_emplace(value.identity(), memo_.size());
  if (!is_first && std::exchange(entry->second, memo_.size()) == memo_.size()) {
    unsupported("a {} contains itself in a way that no pickle can express", kind_name(value.kind()));
  }
}

void Pickler::remember_and_fill(Value value) {
  under_construction_.erase(value.identity());
  if (memo_.find(value.identity()) != nullptr) {
    // A cycle has built it already; that one is the original.
    emit(Op::POP);
    recall(value.identity());
    return;
  }
  remember(value.identity());
  if (value.is(Kind::list)) then_append(value.items());
  if (value.is(Kind::dict)) then_set(value.dict());
  if (value.is(Kind::object)) then_fill(value);
}

void Pickler::write_integer(std::int64_t number) {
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

void Pickler::write_sized(Op short_form, Op long_form, const std::string& bytes) {
  emit_indexed(short_form, long_form, bytes.size());
  out_ += bytes;
}

void Pickler::write_text_size(std::uint64_t size) {
  const bool huge = !std::in_range<std::uint32_t>(size);
  emit(huge ? Op::BINUNICODE8 : Op::BINUNICODE);
  huge ? append<std::uint64_t>(out_, size) : append<std::uint32_t>(out_, size);
}

void Pickler::write_string(Value value) {
  if (value.is_python2_string()) {
    write_sized(Op::SHORT_BINSTRING, Op::BINSTRING, value.text());
    return;
  }
  write_text_size(text_size(value));
  if (const SourcePtr large = value.text_source()) {
    parts_.insert(parts_.end(), {memory_source({}, std::exchange(out_, {})), large});
  } else {
    out_ += value.text();
  }
}

void Pickler::write_global(const Global& global) {
  if (global.qualified_name.find('\n') != std::string::npos) corrupt("a class name holds a line break");
  met_nested_name_ = met_nested_name_ || global.name.find('.') != std::string::npos;
  emit(Op::GLOBAL);
  // From protocol 3 on, Python no longer translates its old names.
  const bool translate = protocol_ > 2 && global.module == "__builtin__";
  out_ += fmt::format("{}\n{}\n", translate ? "builtins" : global.module, global.name);
}

void Pickler::write_tensor(Value value) {
  constexpr unsigned kMostOpenTensors = 100;
  if (!write_tensor_) bad_request("this pickle cannot hold tensors");
  if (++open_tensors_ > kMostOpenTensors)
    unsupported("more than {} tensors are nested in each other's attributes", kMostOpenTensors);
  write_tensor_(*this, value);
  --open_tensors_;
}

Value Pickler::as_latin1_text(Value bytes) {
  const SourcePtr large = bytes.text_source();
  return large ? scratch_.text(Kind::string, latin1_to_utf8(large))
               : scratch_.string(latin1_to_utf8(bytes.text()));
}

void Pickler::then_tuple(const std::vector<Value>& items) {
  if (tuple_op(items.size()) == Op::TUPLE) then(Op::MARK);
  for (const Value item : items) then(item);
  then(tuple_op(items.size()));
}

void Pickler::then_call(std::string_view module, std::string_view name, const std::vector<Value>& arguments) {
  then(scratch_.global(module, name));
  then_tuple(arguments);
  then(Op::REDUCE);
}

void Pickler::then_construct(const Object& object) {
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

void Pickler::then_append(const std::vector<Value>& items) {
  if (items.empty()) return;
  then(Op::MARK);
  for (const Value item : items) then(item);
  then(Op::APPENDS);
}

void Pickler::then_set(const Dict& dict) {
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

void Pickler::then_fill(Value value) {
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

}  // namespace ckpt
