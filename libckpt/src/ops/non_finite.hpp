#pragma once

#include <cstdint>
#include <span>

#include "ckpt/dtype.hpp"
#include "ckpt/tensor.hpp"

namespace ckpt {

struct NonFinite {
  std::uint64_t nans = 0;
  std::uint64_t infinities = 0;
};

/// Whether PyTorch itself puts such values there: an observer that has seen no data has the range from
/// infinity to minus infinity, and an attention mask has minus infinity.
[[nodiscard]] bool is_by_design(const NonFinite& found, const NamedTensor& named);

/// A complex element counts as two numbers.
[[nodiscard]] NonFinite count_non_finite(DType dtype, std::span<const std::byte> elements);

}  // namespace ckpt
