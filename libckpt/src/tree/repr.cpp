#include <algorithm>
#include <ranges>

#include <fmt/format.h>

#include "ckpt/text.hpp"
#include "ckpt/walk.hpp"

#include "tree/texts.hpp"

namespace ckpt {
namespace {

std::string real_text(double value) {
  const std::string text = fmt::format("{}", value);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

/// Uses hexadecimal, because decimal would need long division.
std::string big_integer_text(std::string magnitude) {
  const bool negative = !magnitude.empty() && (static_cast<unsigned char>(magnitude.back()) & 0x80U) != 0;
  if (negative) {
    for (char& byte : magnitude) byte = static_cast<char>(~byte);
    for (char& byte : magnitude) {
      byte = static_cast<char>(static_cast<unsigned char>(byte) + 1);
      if (byte != 0) break;
    }
  }
  std::string digits;
  for (const char byte : std::views::reverse(magnitude)) {
    digits += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  }
  digits.erase(0, digits.find_first_not_of('0'));
  return (negative ? "-0x" : "0x") + digits;
}

/// Every level adds a character, so the limit also ends deep nesting and cycles.
class Printer {
 public:
  explicit Printer(std::size_t limit) : limit_(limit) {}

  std::string finish() {
    if (out_.size() <= limit_) return std::move(out_);
    std::size_t cut = limit_;
    while (cut > 0 && (static_cast<unsigned char>(out_[cut]) & 0xC0U) == 0x80) --cut;
    return out_.substr(0, cut) + "...";
  }

  void print(Value value) {
    if (out_.size() > limit_) return;
    switch (value.kind()) {
      case Kind::none: out_ += "None"; break;
      case Kind::boolean: out_ += value.as_bool() ? "True" : "False"; break;
      case Kind::integer: out_ += std::to_string(value.as_integer()); break;
      case Kind::real: out_ += real_text(value.as_real()); break;
      case Kind::big_integer: out_ += big_integer_text(value.text()); break;
      case Kind::string: quote("'", value); break;
      case Kind::bytes:
      case Kind::bytearray: quote("b'", value); break;
      case Kind::tuple: items("(", value.items(), value.items().size() == 1 ? ",)" : ")"); break;
      case Kind::list: items("[", value.items(), "]"); break;
      case Kind::set:
      case Kind::frozenset:
        items(value.items().empty() ? "set(" : "{", value.items(), value.items().empty() ? ")" : "}");
        break;
      case Kind::dict: entries(value.dict()); break;
      case Kind::global: out_ += value.global().qualified_name; break;
      case Kind::object: object(value.object()); break;
      case Kind::tensor:
      case Kind::storage:
        out_ += fmt::format("{} {}", dtype_name(value.tensor().dtype()), shape_text(value.tensor().shape()));
        break;
    }
  }

 private:
  void quote(std::string_view open, Value text) {
    out_ += fmt::format("{}{}'", open, printable(text_start(text, limit_ + 4)));
  }

  void items(std::string_view open, const std::vector<Value>& values, std::string_view close) {
    out_ += open;
    for (std::size_t index = 0; index < values.size() && out_.size() <= limit_; ++index) {
      if (index > 0) out_ += ", ";
      print(values[index]);
    }
    out_ += close;
  }

  void entries(const Dict& dict) {
    out_ += '{';
    for (auto entry = dict.begin(); entry != dict.end() && out_.size() <= limit_; ++entry) {
      if (entry != dict.begin()) out_ += ", ";
      print(entry->key);
      out_ += ": ";
      print(entry->value);
    }
    out_ += '}';
  }

  void object(const Object& recipe) {
    out_ += recipe.callable.is(Kind::global) ? recipe.callable.global().qualified_name : "object";
    if (recipe.arguments.is(Kind::tuple)) items("(", recipe.arguments.items(), ")");
  }

  std::size_t limit_;
  std::string out_;
};

}  // namespace

std::string repr(Value value, std::size_t limit) {
  Printer printer(std::min<std::size_t>(limit, 4096));
  printer.print(value);
  return printer.finish();
}

}  // namespace ckpt
