#include "codecs/pickle_literals.hpp"

#include <algorithm>
#include <charconv>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "codecs/latin1.hpp"

namespace ckpt {
namespace {

// Conversion is quadratic. Python draws the line at the same length.
constexpr std::size_t kMostDigits = 4300;

unsigned byte_at(std::string_view bytes, std::size_t index) {
  return static_cast<unsigned char>(bytes[index]);
}

/// Consumes exactly `count` digits.
char32_t take_digits(std::string_view& text, std::size_t count, int base) {
  std::uint32_t code = 0;
  const std::string digits(text.substr(0, count));
  const char* const end = digits.data() + digits.size();
  if (digits.size() < count || std::from_chars(digits.data(), end, code, base).ptr != end ||
      code > 0x10FFFF) {
    corrupt("the pickle has an invalid escape sequence");
  }
  text.remove_prefix(count);
  return code;
}

void append_utf8(std::string& out, char32_t code) {
  if (code < 0x80) {
    out += static_cast<char>(code);
    return;
  }
  const unsigned continuations = 1U + (code >= 0x800 ? 1U : 0U) + (code >= 0x10000 ? 1U : 0U);
  out += static_cast<char>((0xFF80U >> continuations) | (code >> (6 * continuations)));
  for (unsigned left = continuations; left-- > 0;)
    out += static_cast<char>(0x80U | ((code >> (6 * left)) & 0x3FU));
}

}  // namespace

Value integer_from_twos_complement(Tree& tree, std::string_view bytes) {
  if (bytes.empty()) return Value::integer(0);
  const bool negative = byte_at(bytes, bytes.size() - 1) >= 0x80;
  const auto only_repeats_sign = [&] {
    return byte_at(bytes, bytes.size() - 1) == (negative ? 0xFFU : 0U) &&
           (byte_at(bytes, bytes.size() - 2) >= 0x80) == negative;
  };
  while (bytes.size() > 1 && only_repeats_sign()) bytes.remove_suffix(1);
  if (bytes.size() > sizeof(std::int64_t)) return tree.text(Kind::big_integer, std::string(bytes));
  std::int64_t value = negative ? -1 : 0;
  std::memcpy(&value, bytes.data(), bytes.size());
  return Value::integer(value);
}

Value integer_from_decimal(Tree& tree, std::string_view digits) {
  if (digits.ends_with('L')) digits.remove_suffix(1);
  if (const auto small = parse_number(digits)) return Value::integer(*small);
  const int sign = digits.starts_with('-') ? -1 : 1;
  if (sign < 0) digits.remove_prefix(1);
  if (digits.empty() || digits.size() > kMostDigits ||
      digits.find_first_not_of("0123456789") != std::string::npos) {
    corrupt("the pickle has an invalid integer");
  }
  std::string bytes((digits.size() / 2) + 2, '\0');
  for (const char digit : digits) {
    int carry = sign * (digit - '0');
    for (char& byte : bytes) {
      carry += static_cast<unsigned char>(byte) * 10;
      byte = static_cast<char>(carry);
      carry >>= 8;
    }
  }
  return integer_from_twos_complement(tree, bytes);
}

std::string unquote_string(std::string_view literal) {
  if (literal.size() < 2 || literal.front() != literal.back() || (literal[0] != '\'' && literal[0] != '"')) {
    corrupt("the pickle has an unquoted string");
  }
  constexpr std::string_view kEscapes = "\\'\"abfnrtv";
  constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
  std::string bytes;
  for (std::string_view rest = literal.substr(1, literal.size() - 2); !rest.empty();) {
    const char first = rest.front();
    rest.remove_prefix(1);
    if (first != '\\' || rest.empty()) {
      bytes += first;
    } else if (const std::size_t known = kEscapes.find(rest.front()); known != std::string_view::npos) {
      bytes += kMeanings[known];
      rest.remove_prefix(1);
    } else if (rest.front() == 'x') {
      rest.remove_prefix(1);
      bytes += static_cast<char>(take_digits(rest, 2, 16));
    } else {
      const std::size_t octal = std::min({rest.find_first_not_of("01234567"), rest.size(), std::size_t{3}});
      bytes += octal > 0 ? static_cast<char>(take_digits(rest, octal, 8)) : '\\';
    }
  }
  return bytes;
}

std::string unescape_unicode(std::string_view escaped) {
  std::string text;
  while (!escaped.empty()) {
    if (escaped.starts_with("\\u") || escaped.starts_with("\\U")) {
      const std::size_t digits = escaped[1] == 'u' ? 4 : 8;
      escaped.remove_prefix(2);
      append_utf8(text, take_digits(escaped, digits, 16));
      continue;
    }
    // A backslash hides the character after it, so "\\u" is no escape.
    const std::size_t count = escaped.starts_with("\\\\") ? 2 : 1;
    text += latin1_to_utf8(escaped.substr(0, count));
    escaped.remove_prefix(count);
  }
  return text;
}

}  // namespace ckpt
