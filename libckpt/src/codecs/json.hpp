#pragma once

// JSON as Values: objects are dicts that keep their order, arrays are lists.

#include <string>
#include <string_view>

#include "ckpt/value.hpp"

namespace ckpt {

/// Accepts a byte-order mark. Throws ErrorKind::corrupt with the position of a mistake, or a repeated key.
[[nodiscard]] Value parse_json(std::string_view text, Tree& tree);

/// Compact, or indented by two spaces with a final newline. The value must be a shallow tree of JSON's kinds.
[[nodiscard]] std::string to_json(Value value, bool indent = false);

}  // namespace ckpt
