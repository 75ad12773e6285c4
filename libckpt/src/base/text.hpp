// Words and numbers for messages and reports.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "ckpt/text.hpp"  // IWYU pragma: export

namespace ckpt {

struct Character {
  std::string_view bytes;  ///< One byte if the text is not UTF-8 here.
  std::int32_t code = -1;  ///< Negative if the text is not UTF-8 here.

  /// The columns that it takes on a terminal.
  [[nodiscard]] std::size_t width() const;
};

/// The text must not be empty.
[[nodiscard]] Character first_character(std::string_view text);

[[nodiscard]] bool is_utf8(std::string_view text);

/// Text without the UTF-8 byte-order mark that some editors put in front.
[[nodiscard]] std::string_view without_bom(std::string_view text);

/// Text without its byte-order mark and the white space around it.
[[nodiscard]] std::string_view trimmed(std::string_view text);

/// "a, b, c and 12 more".
[[nodiscard]] std::string list_some(std::span<const std::string> names, std::size_t most = 4);

/// "1 tensor", "2 tensors". Give `plural` where an added "s" will not do.
[[nodiscard]] std::string counted(std::uint64_t count, std::string_view noun, std::string_view plural = {});

/// "1.25 GB", in powers of 1000.
[[nodiscard]] std::string size_text(std::uint64_t bytes);

/// "1,234,567".
[[nodiscard]] std::string count_text(std::uint64_t count);

/// The candidate that `word` is most likely a typo for, if any is near enough.
[[nodiscard]] std::optional<std::string> nearest(std::string_view word,
                                                 std::span<const std::string> candidates);

}  // namespace ckpt
