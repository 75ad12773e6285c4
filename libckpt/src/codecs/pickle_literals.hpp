#pragma once

// The encodings of numbers and text inside a pickle.

#include <optional>
#include <string>
#include <string_view>

#include "ckpt/value.hpp"

namespace ckpt {

[[nodiscard]] Value integer_from_twos_complement(Tree& tree, std::string_view bytes);
[[nodiscard]] Value integer_from_decimal(Tree& tree, std::string_view digits);

/// The bytes of a quoted Python 2 string literal.
[[nodiscard]] std::string unquote_string(std::string_view literal);
/// UTF-8 from Python's raw-unicode-escape.
[[nodiscard]] std::string unescape_unicode(std::string_view escaped);

}  // namespace ckpt
