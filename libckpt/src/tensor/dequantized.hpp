#pragma once

// Tensors whose elements are computed from quantized ones as they are read.

#include <optional>

#include "ckpt/tensor.hpp"

namespace ckpt {

struct ScaledCodes {
  Tensor codes;
  /// One for each block. Bytes are taken as powers of two, as in the MX formats.
  Tensor scales;
  std::optional<Tensor> zero_points;
};

/// `block` has a size for each dimension of the codes. The last block along a dimension may be short.
[[nodiscard]] Tensor dequantized(const ScaledCodes& scaled, const Shape& block, DType dtype,
                                 bool allow_overflow);

/// From bytes that each hold two FP4 (E2M1) codes, the first in the low bits. Every such code is an FP8
/// number too, and so the result is a float8_e4m3fn tensor of this shape.
[[nodiscard]] Tensor unpacked_fp4(Tensor pairs, Shape shape);

}  // namespace ckpt
