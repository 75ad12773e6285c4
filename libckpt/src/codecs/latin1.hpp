// Pickle protocol 2 has no bytes, so they travel as UTF-8 text with one code point for each byte.
#pragma once

#include <optional>
#include <string>

#include "ckpt/io.hpp"

namespace ckpt {

[[nodiscard]] std::string latin1_to_utf8(std::string_view bytes);
/// Nullopt if the text has a code point above 255.
[[nodiscard]] std::optional<std::string> utf8_to_latin1(std::string_view text);

// The same for content of any size. These read it once to learn the new size, and hold none of it.
[[nodiscard]] SourcePtr latin1_to_utf8(const SourcePtr& bytes);
/// Null if the text has a code point above 255.
[[nodiscard]] SourcePtr utf8_to_latin1(const SourcePtr& text);

}  // namespace ckpt
