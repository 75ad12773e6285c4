#pragma once

#include <cstdint>
#include <span>

#include "ckpt/dtype.hpp"

namespace ckpt {

struct NonFinite {
  std::uint64_t nans = 0;
  std::uint64_t infinities = 0;
};

/// A complex element counts as two numbers.
[[nodiscard]] NonFinite count_non_finite(DType dtype, std::span<const std::byte> elements);

}  // namespace ckpt
