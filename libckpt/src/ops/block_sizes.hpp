#pragma once

#include <span>
#include <vector>

#include "ckpt/dequantize.hpp"

#include "pytorch/quantized_weights.hpp"

namespace ckpt {

/// For each weight, the size of a block along each of its dimensions. That is the first of the `stated` sizes
/// that fits. If none are stated it must follow from the shapes, or this throws ErrorKind::ambiguous.
[[nodiscard]] std::vector<Shape> block_shapes(std::span<const QuantizedWeight> weights,
                                              std::span<const BlockSize> stated);

}  // namespace ckpt
