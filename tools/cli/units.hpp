// Numbers as people write and read them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "ckpt/dtype.hpp"
#include "ckpt/open_options.hpp"

namespace ckpt::cli {

/// "12 s", "3 min 05 s", "2 h 10 min".
[[nodiscard]] std::string duration_text(double seconds);

// Each of these throws Error with what it expected.

[[nodiscard]] std::int64_t parse_count(std::string_view text, std::int64_t most);
/// "last", "best" or a number from 0 on.
[[nodiscard]] RunStep parse_step(std::string_view text);
/// A finite number.
[[nodiscard]] double parse_real(std::string_view text);

/// Takes GLOB=AXIS or GLOB=AXIS:PARTS.
[[nodiscard]] Split parse_split(std::string_view text);

/// Takes torch's names, with or without "torch.", and the short ones such as "bf16".
[[nodiscard]] DType parse_dtype(std::string_view text);

}  // namespace ckpt::cli
