#pragma once

#include <cstdint>

#include "ckpt/tensor.hpp"

namespace ckpt {

/// How many storage elements lie from a view's first element to its last, both included.
[[nodiscard]] std::int64_t view_extent(const Shape& shape, const Shape& strides);

/// The part of a view from `start` along one dimension, as Tensor.narrow gives it.
[[nodiscard]] Tensor narrow(const Tensor& view, std::size_t dim, std::int64_t start, std::int64_t length);

}  // namespace ckpt
