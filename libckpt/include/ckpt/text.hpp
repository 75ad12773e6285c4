#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace ckpt {

/// Text from a file, made safe for a terminal: control characters and invalid UTF-8 become `\xNN`.
[[nodiscard]] std::string printable(std::string_view text);

[[nodiscard]] bool is_utf8(std::string_view text);

/// "a, b, c and 12 more".
[[nodiscard]] std::string list_some(std::span<const std::string> names, std::size_t most = 4);

/// "1 tensor", "2 tensors". Give `plural` where an added "s" will not do.
[[nodiscard]] std::string counted(std::uint64_t count, std::string_view noun, std::string_view plural = {});

/// The candidate that `word` is most likely a slip for, if any is near enough.
[[nodiscard]] std::optional<std::string> nearest(std::string_view word,
                                                 std::span<const std::string> candidates);

}  // namespace ckpt
