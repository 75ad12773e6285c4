// Numbers as people write and read them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "ckpt/dtype.hpp"

namespace ckpt::cli {

/// "1.25 GB", in powers of 1000.
[[nodiscard]] std::string size_text(std::uint64_t bytes);
/// "1,234,567".
[[nodiscard]] std::string count_text(std::uint64_t count);
/// "12 s", "3 min 05 s", "2 h 10 min".
[[nodiscard]] std::string duration_text(double seconds);

// Each of these throws Error with what it expected.

[[nodiscard]] std::int64_t parse_count(std::string_view text, std::int64_t most);
/// A finite number.
[[nodiscard]] double parse_real(std::string_view text);
/// "5GB" is 5 * 1000^3, as on the Hub, and "5GiB" is 5 * 1024^3.
[[nodiscard]] std::uint64_t parse_size(std::string_view text);
/// Takes torch's names, with or without "torch.", and the short ones such as "bf16".
[[nodiscard]] DType parse_dtype(std::string_view text);

}  // namespace ckpt::cli
