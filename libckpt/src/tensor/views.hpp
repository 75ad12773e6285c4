// Lazy views that slice, permute and join tensors. They throw ErrorKind::corrupt if the shapes do not fit.
#pragma once

#include <span>
#include <vector>

#include "ckpt/tensor.hpp"

namespace ckpt {

/// Like `tensor.narrow(axis, first, count)`.
[[nodiscard]] Tensor sliced(const Tensor& tensor, std::size_t axis, std::int64_t first, std::int64_t count);

/// `count` entries along one axis, `step` apart.
struct Slice {
  std::int64_t first = 0;
  std::int64_t count = 0;
  std::int64_t step = 1;
};

/// Like `tensor[a:b:c, d:e:f]`, with a slice for each of the leading axes.
[[nodiscard]] Tensor sliced(const Tensor& tensor, std::span<const Slice> slices);

/// Like `tensor.chunk(parts, axis)[index]`, where the parts must be equal.
[[nodiscard]] Tensor chunk_of(const Tensor& tensor, std::size_t axis, std::int64_t index, std::int64_t parts);

/// Like `tensor[index]`.
[[nodiscard]] Tensor row_of(const Tensor& tensor, std::int64_t index);

/// Like `tensor.view(shape)`, where one size may be -1.
[[nodiscard]] Tensor viewed_as(const Tensor& tensor, Shape shape);

/// Like `tensor.permute(axes)`. It is efficient if the last axis stays in place; see transposed() otherwise.
[[nodiscard]] Tensor permuted(const Tensor& tensor, const std::vector<std::size_t>& axes);

/// Swaps the last two axes.
[[nodiscard]] Tensor transposed(const Tensor& tensor);

/// Like `torch.cat(tensors, axis)`.
[[nodiscard]] Tensor concatenated(std::span<const Tensor> tensors, std::size_t axis);

}  // namespace ckpt
