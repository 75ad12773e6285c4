#pragma once

#include <cmath>
#include <limits>

namespace ckpt {

/// The bits of a NaN that arithmetic yields depend on the processor, and on the order in which the compiler
/// put the operands. Results pass through here, so that an output has the same bytes on every machine.
template <typename Number>
[[nodiscard]] Number with_one_nan(Number result) {
  return std::isnan(result) ? std::numeric_limits<Number>::quiet_NaN() : result;
}

}  // namespace ckpt
