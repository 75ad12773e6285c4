#pragma once

// Tensors that are put together from shards. Each constructor proves that the parts cover the whole exactly
// once, and throws ErrorKind::corrupt otherwise.

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ckpt/tensor.hpp"

namespace ckpt {

/// A flat buffer as ZeRO and FairScale store it: one 1-D tensor per rank. All of its parameters share the
/// list.
using FlatParts = std::shared_ptr<const std::vector<Tensor>>;

/// Where a parameter lies in a flat buffer: take `length` elements at `offset` of each part, lay them end to
/// end, and pass over the first `skip`.
struct Stripes {
  std::int64_t length = 0;
  std::int64_t offset = 0;
  std::int64_t skip = 0;
};

[[nodiscard]] Tensor striped(FlatParts parts, Stripes stripes, Shape shape);

/// The same elements in another shape, with row-major strides.
[[nodiscard]] Tensor reshaped(const Tensor& tensor, Shape shape);

/// A box of a larger tensor.
struct Piece {
  Tensor source;
  Shape origin;
};

/// The boxes side by side, as DCP and DTensor store a parameter. Empty ones are ignored.
/// `file_of` gives the file of the piece at a position, for errors.
[[nodiscard]] Tensor assemble(DType dtype, Shape shape, std::vector<Piece> pieces,
                              const std::function<std::string(std::size_t)>& file_of);

/// A tensor whose file is not looked at until its elements are needed. It must then be as promised.
[[nodiscard]] Tensor deferred(DType dtype, Shape shape, std::string file, std::function<Tensor()> open);

/// Throws unless a stored tensor has this dtype and shape.
void require_layout(const Tensor& tensor, DType dtype, const Shape& shape);

}  // namespace ckpt
