// The pickle machine. Where Python would call something, it records the call.

#include <algorithm>
#include <unordered_map>

#include "base/fail.hpp"
#include "codecs/latin1.hpp"
#include "codecs/pickle.hpp"
#include "codecs/pickle_literals.hpp"
#include "codecs/pickle_opcodes.hpp"
#include "io/limits.hpp"
#include "tree/texts.hpp"

namespace ckpt {
namespace {

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](char byte) { return static_cast<unsigned char>(byte) < 0x80; });
}

bool is_latin1_name(Value encoding) {
  return encoding.is_string("latin1") || encoding.is_string("latin-1");
}

bool is_list_of_pairs(Value value) {
  return value.is_sequence() && std::ranges::all_of(value.items(), [](Value pair) {
           return pair.is_sequence() && pair.items().size() == 2;
         });
}

/// Python numbers its memo densely; anything else goes to a map, so that a large index allocates nothing.
class Memo {
 public:
  void put(std::uint64_t index, Value value) {
    if (index < dense_.size()) {
      dense_[index] = value;
    } else if (index == dense_.size() && sparse_.empty()) {
      dense_.push_back(value);
    } else {
      sparse_[index] = value;
    }
  }

  Value get(std::uint64_t index) const {
    if (index < dense_.size()) return dense_[index];
    const auto found = sparse_.find(index);
    if (found == sparse_.end()) corrupt("the pickle refers to object {}, which it has not defined", index);
    return found->second;
  }

  std::size_t size() const { return dense_.size() + sparse_.size(); }

 private:
  std::vector<Value> dense_;
  std::unordered_map<std::uint64_t, Value> sparse_;
};

class Machine {
 public:
  Machine(ByteReader& in, Tree& tree, const PickleHooks& hooks)
      : in_(in), tree_(tree), hooks_(hooks), empty_tuple_(tree.tuple({})) {}

  Value run() {
    for (auto op = in_.number<Op>(); op != Op::STOP; op = in_.number<Op>()) {
      if (++operations_ % kOperationsBetweenChecks == 0) require_within_limits();
      if (!push_literal(op) && !build(op) && !keep_house(op)) {
        corrupt("the data is not a pickle, or is damaged: byte {} is 0x{:02x}, which is not a pickle opcode",
                in_.position() - 1, static_cast<unsigned>(op));
      }
    }
    require_within_limits();
    return pop();
  }

 private:
  static constexpr std::uint64_t kOperationsBetweenChecks = 4096;

  void require_within_limits() const {
    require_within(&Limits::nodes, nodes_, "the number of values in the pickle");
    require_within(&Limits::pickle_bytes, in_.position() - start_, "the size of the pickle");
  }

  /// A call may copy its arguments, and the memo lets a pickle pass one large argument again and again.
  void charge_for(std::span<const Value> arguments) {
    constexpr std::uint64_t kCostOfItem = 256;
    constexpr std::uint64_t kCostOfByte = 16;
    for (const Value argument : arguments) {
      copied_ += kCostOfByte;
      if (argument.is_sequence()) copied_ += kCostOfItem * argument.items().size();
      if (argument.is(Kind::string) || argument.is(Kind::bytes)) copied_ += kCostOfByte * text_size(argument);
    }
    require_growth_within(&Limits::expansion, in_.position() - start_, copied_, 256 * kMiB,
                          "the expansion of the pickle's shared references");
  }

  bool push_literal(Op op) {
    switch (op) {
      case Op::NONE: return push({});
      case Op::NEWTRUE: return push(Value::boolean(true));
      case Op::NEWFALSE: return push(Value::boolean(false));
      case Op::BININT: return push(Value::integer(in_.number<std::int32_t>()));
      case Op::BININT1: return push(Value::integer(in_.number<std::uint8_t>()));
      case Op::BININT2: return push(Value::integer(in_.number<std::uint16_t>()));
      case Op::LONG1: return push(integer_from_twos_complement(tree_, sized<std::uint8_t>()));
      case Op::LONG4: return push(integer_from_twos_complement(tree_, sized<std::uint32_t>()));
      case Op::LONG: return push(integer_from_decimal(tree_, in_.line()));
      case Op::INT: return push(integer_or_boolean(in_.line()));
      case Op::FLOAT: return push(Value::real(number_line<double>()));
      case Op::BINFLOAT:
        return push(Value::real(std::bit_cast<double>(__builtin_bswap64(in_.number<std::uint64_t>()))));
      case Op::STRING: return push(python2_string(unquote_string(in_.line())));
      case Op::SHORT_BINSTRING: return push(python2_string(sized<std::uint8_t>()));
      case Op::BINSTRING: return push(python2_string(sized<std::uint32_t>()));
      case Op::UNICODE: return push(tree_.string(unescape_unicode(in_.line())));
      case Op::SHORT_BINUNICODE: return push(tree_.string(sized<std::uint8_t>()));
      case Op::BINUNICODE: return push(text<std::uint32_t>(Kind::string));
      case Op::BINUNICODE8: return push(text<std::uint64_t>(Kind::string));
      case Op::SHORT_BINBYTES: return push(tree_.text(Kind::bytes, std::string(sized<std::uint8_t>())));
      case Op::BINBYTES: return push(text<std::uint32_t>(Kind::bytes));
      case Op::BINBYTES8: return push(text<std::uint64_t>(Kind::bytes));
      case Op::BYTEARRAY8: return push(text<std::uint64_t>(Kind::bytearray));
      case Op::EMPTY_TUPLE: return push(empty_tuple_);
      case Op::EMPTY_LIST: return push(tree_.list());
      case Op::EMPTY_DICT: return push(tree_.dict());
      case Op::EMPTY_SET: return push(tree_.collection(Kind::set, {}));
      case Op::GLOBAL: return push(global_from_lines());
      default: return false;
    }
  }

  bool build(Op op) {
    switch (op) {
      case Op::TUPLE: return push(tree_.tuple(pop_to_mark()));
      case Op::TUPLE1: return push(tree_.tuple(pop_last(1)));
      case Op::TUPLE2: return push(tree_.tuple(pop_last(2)));
      case Op::TUPLE3: return push(tree_.tuple(pop_last(3)));
      case Op::LIST: return push(tree_.list(pop_to_mark()));
      case Op::FROZENSET: return push(tree_.collection(Kind::frozenset, pop_to_mark()));
      case Op::DICT: return push(with_entries(pop_to_mark(), tree_.dict()));
      case Op::APPEND: return append(pop_last(1));
      case Op::APPENDS:
      case Op::ADDITEMS: return append(pop_to_mark());
      case Op::SETITEM: return set_items(pop_last(2));
      case Op::SETITEMS: return set_items(pop_to_mark());
      case Op::STACK_GLOBAL: return push(global_from(pop_last(2)));
      case Op::REDUCE: return push(reduce(pop_last(2)));
      case Op::NEWOBJ: return push(construct(Object::Construction::allocate, pop_last(2)));
      case Op::NEWOBJ_EX: return push(construct(Object::Construction::allocate, pop_last(3)));
      case Op::INST: return push(old_instance(global_from_lines()));
      case Op::OBJ: return push(old_instance(std::nullopt));
      case Op::BUILD: return set_state(pop());
      case Op::PERSID: return push(persistent(tree_.string(in_.line())));
      case Op::BINPERSID: return push(persistent(pop()));
      default: return false;
    }
  }

  bool keep_house(Op op) {
    switch (op) {
      case Op::PROTO:
        if (const unsigned protocol = in_.number<std::uint8_t>(); protocol > 5) {
          unsupported("the file uses pickle protocol {}, but only protocols up to 5 are supported", protocol);
        }
        break;
      case Op::FRAME: in_.skip(sizeof(std::uint64_t)); break;
      case Op::MARK:
        ++nodes_;
        marks_.push_back(stack_.size());
        break;
      case Op::POP: discard(); break;
      case Op::POP_MARK: pop_to_mark(); break;
      case Op::DUP: push(top()); break;
      case Op::PUT: memo_.put(number_line<std::uint64_t>(), top()); break;
      case Op::BINPUT: memo_.put(in_.number<std::uint8_t>(), top()); break;
      case Op::LONG_BINPUT: memo_.put(in_.number<std::uint32_t>(), top()); break;
      case Op::MEMOIZE: memo_.put(memo_.size(), top()); break;
      case Op::GET: push(memo_.get(number_line<std::uint64_t>())); break;
      case Op::BINGET: push(memo_.get(in_.number<std::uint8_t>())); break;
      case Op::LONG_BINGET: push(memo_.get(in_.number<std::uint32_t>())); break;
      case Op::EXT1:
      case Op::EXT2:
      case Op::EXT4:
        unsupported(
            "the pickle names a class by a copyreg extension code, which only the program that wrote it can "
            "resolve");
      case Op::NEXT_BUFFER:
      case Op::READONLY_BUFFER:
        unsupported("the pickle needs out-of-band buffers, which are not in the file");
      default: return false;
    }
    return true;
  }

  // The stack

  bool push(Value value) {
    ++nodes_;
    stack_.push_back(value);
    return true;
  }

  std::size_t depth() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }

  void require_depth(std::size_t count) const {
    if (depth() < count) corrupt("the pickle is damaged: its stack is empty at byte {}", in_.position());
  }

  Value top() const {
    require_depth(1);
    return stack_.back();
  }

  Value pop() {
    const Value value = top();
    stack_.pop_back();
    return value;
  }

  std::vector<Value> pop_last(std::size_t count) {
    require_depth(count);
    std::vector<Value> values(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return values;
  }

  std::vector<Value> pop_to_mark() {
    if (marks_.empty()) corrupt("the pickle is damaged: a mark is missing at byte {}", in_.position());
    std::vector<Value> values = pop_last(depth());
    marks_.pop_back();
    return values;
  }

  /// Python drops the result of `state_setter(object, state)`, which it called for its effect.
  void discard() {
    if (depth() == 0) {
      pop_to_mark();
      return;
    }
    const Value dropped = pop();
    if (!dropped.is(Kind::object) || depth() == 0 || !top().is(Kind::object)) return;
    const std::vector<Value>& arguments = dropped.object().arguments.items();
    if (arguments.size() == 2 && arguments[0].identity() == top().identity()) {
      set_state(arguments[1]);
      top().object().state_setter = dropped.object().callable;
    }
  }

  // Literals

  template <typename Length>
  std::uint64_t checked_length() {
    const auto length = in_.number<Length>();
    in_.require(length);
    require_within(&Limits::pickle_bytes, in_.position() - start_ + length, "the size of the pickle");
    return length;
  }

  template <typename Length>
  std::string_view sized() {
    return in_.take(checked_length<Length>());
  }

  /// A long one, which is usually the data of a NumPy array, stays in the file.
  template <typename Length>
  Value text(Kind kind) {
    constexpr std::uint64_t kLongestInMemory = 64 * kKiB;
    const std::uint64_t length = checked_length<Length>();
    return length > kLongestInMemory ? tree_.text(kind, in_.defer(length))
                                     : tree_.text(kind, std::string(in_.take(length)));
  }

  template <typename T>
  T number_line() {
    const std::optional<T> number = parse_number<T>(in_.line());
    if (!number) corrupt("the pickle has an invalid number before byte {}", in_.position());
    return *number;
  }

  Value integer_or_boolean(const std::string& text) {
    return text == "00" || text == "01" ? Value::boolean(text == "01") : integer_from_decimal(tree_, text);
  }

  Value python2_string(std::string_view bytes) {
    return is_ascii(bytes) ? tree_.string(bytes) : tree_.python2_string(std::string(bytes));
  }

  Value global_from_lines() {
    const std::string module = in_.line();
    return tree_.global(module, in_.line());
  }

  Value global_from(const std::vector<Value>& names) {
    charge_for(names);
    return tree_.global(names[0].text(), names[1].text());
  }

  // Containers and objects

  bool append(const std::vector<Value>& values) {
    const Value target = top();
    if (!target.is(Kind::object) && !target.is(Kind::list) && !target.is(Kind::set)) {
      corrupt("the pickle is damaged: it appends items to a value of type {}", kind_name(target.kind()));
    }
    std::vector<Value>& items = target.is(Kind::object) ? target.object().items : target.items();
    items.insert(items.end(), values.begin(), values.end());
    return true;
  }

  Value with_entries(const std::vector<Value>& pairs, Value target) {
    if (pairs.size() % 2 != 0) corrupt("the pickle has a key without a value");
    Dict& dict = target.is(Kind::object) ? target.object().entries : target.dict();
    for (std::size_t index = 0; index < pairs.size(); index += 2) {
      if (pairs[index].is(Kind::string))
        charge_for({&pairs[index], 1});  // it is hashed now, and copied into paths later
      dict.set(pairs[index], pairs[index + 1]);
    }
    return target;
  }

  bool set_items(const std::vector<Value>& pairs) { return push(with_entries(pairs, pop())); }

  bool set_state(Value state) {
    const Value target = top();
    if (target.is(Kind::object) && !target.object().state) {
      target.object().state = state;
    } else if (target.is(Kind::dict) && target.dict().ordered && target.dict().attributes.is_none() &&
               (state.is(Kind::dict) || state.is_none())) {
      target.dict().attributes = state;
    } else {
      unsupported(
          "the pickle calls __setstate__ on a value of type {}, which is not supported; save the model's "
          "state_dict() from PyTorch",
          kind_name(target.kind()));
    }
    return true;
  }

  /// `parts` is the callable, its arguments and perhaps its keywords.
  Value construct(Object::Construction construction, const std::vector<Value>& parts) {
    if (!parts[1].is(Kind::tuple))
      corrupt("the pickle is damaged: the arguments of a call are of type {} instead of a tuple",
              kind_name(parts[1].kind()));
    return tree_.object({.construction = construction,
                         .callable = parts[0],
                         .arguments = parts[1],
                         .keywords = parts.size() > 2 ? parts.back() : Value()});
  }

  Value old_instance(std::optional<Value> type) {
    std::vector<Value> arguments = pop_to_mark();
    if (!type) {
      if (arguments.empty()) corrupt("the pickle has an instance without a class");
      type = arguments.front();
      arguments.erase(arguments.begin());
    }
    return construct(Object::Construction::old_instance, {*type, tree_.tuple(std::move(arguments))});
  }

  Value reduce(const std::vector<Value>& parts) {
    if (parts[0].is(Kind::global) && parts[1].is(Kind::tuple)) {
      charge_for(parts[1].items());
      std::optional<Value> result = builtin(parts[0].global().qualified_name, parts[1].items());
      if (!result && hooks_.interpret) result = hooks_.interpret(parts[0], parts[1]);
      if (result) return *result;
    }
    return construct(Object::Construction::call, parts);
  }

  /// The built-in types that older protocols spell as calls, so that a value is the same at any protocol.
  std::optional<Value> builtin(std::string_view name, const std::vector<Value>& arguments) {
    if (name == "collections.OrderedDict") return ordered_dict(arguments);
    if (name == "_codecs.encode") return latin1_bytes(Kind::bytes, arguments);
    if (name == "builtins.bytes" && arguments.empty()) return tree_.text(Kind::bytes, std::string());
    if (name == "builtins.bytearray") {
      if (arguments.empty()) return tree_.text(Kind::bytearray, std::string());
      if (arguments.size() == 1 && arguments[0].is(Kind::bytes))
        return copy_text(tree_, Kind::bytearray, arguments[0]);
      return latin1_bytes(Kind::bytearray, arguments);
    }
    if ((name == "builtins.set" || name == "builtins.frozenset") && arguments.size() == 1 &&
        arguments[0].is_sequence()) {
      return tree_.collection(name == "builtins.set" ? Kind::set : Kind::frozenset, arguments[0].items());
    }
    return std::nullopt;
  }

  std::optional<Value> ordered_dict(const std::vector<Value>& arguments) {
    if (arguments.empty()) return tree_.ordered_dict();
    if (arguments.size() > 1 || !is_list_of_pairs(arguments[0])) return std::nullopt;
    const Value dict = tree_.ordered_dict();
    for (const Value pair : arguments[0].items()) dict.dict().set(pair.items()[0], pair.items()[1]);
    return dict;
  }

  std::optional<Value> latin1_bytes(Kind kind, const std::vector<Value>& arguments) {
    if (arguments.size() != 2 || !arguments[0].is(Kind::string) || !is_latin1_name(arguments[1]))
      return std::nullopt;
    if (const SourcePtr large = arguments[0].text_source()) {
      const SourcePtr bytes = utf8_to_latin1(large);
      return bytes ? std::optional(tree_.text(kind, bytes)) : std::nullopt;
    }
    std::optional<std::string> bytes = utf8_to_latin1(arguments[0].text());
    return bytes ? std::optional(tree_.text(kind, std::move(*bytes))) : std::nullopt;
  }

  Value persistent(Value id) {
    if (id.is(Kind::tuple)) charge_for(id.items());
    if (!hooks_.persistent_load)
      unsupported("the pickle has a persistent id, which stands for data that is not in this file");
    return hooks_.persistent_load(id);
  }

  ByteReader& in_;
  Tree& tree_;
  const PickleHooks& hooks_;
  Value empty_tuple_;
  std::vector<Value> stack_;
  std::vector<std::size_t> marks_;
  Memo memo_;
  std::uint64_t start_ = in_.position();
  std::uint64_t operations_ = 0;
  std::uint64_t nodes_ = 0;
  std::uint64_t copied_ = 0;
};

}  // namespace

Value read_pickle(ByteReader& in, Tree& tree, const PickleHooks& hooks) {
  return Machine(in, tree, hooks).run();
}

}  // namespace ckpt
