#pragma once

// Tensors that are assembled from shards. Each function checks that the parts cover the full tensor exactly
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

/// Locates a parameter in a flat buffer: take `length` elements at `offset` of each part, concatenate them,
/// and skip the first `skip`.
struct Stripes {
  std::int64_t length = 0;
  std::int64_t offset = 0;
  std::int64_t skip = 0;
};

[[nodiscard]] Tensor striped(FlatParts parts, Stripes stripes, Shape shape);

/// The same elements in another shape, with row-major strides.
[[nodiscard]] Tensor reshaped(const Tensor& tensor, Shape shape);

/// A rectangular block (a box) of a larger tensor, which starts at the index `origin`.
struct Piece {
  Tensor source;
  Shape origin;
};

/// Joins the boxes into one tensor, as DCP and DTensor need. Empty boxes are ignored. `file_of` returns the
/// file of the piece with a given index, for error messages.
[[nodiscard]] Tensor assemble(DType dtype, Shape shape, std::vector<Piece> pieces,
                              const std::function<std::string(std::size_t)>& file_of);

/// The same tensor, of which only these rows may be read. One layer of a stack then pays only for its own
/// pieces.
[[nodiscard]] Tensor with_pieces_for(const Tensor& tensor, std::int64_t first_row, std::int64_t rows);

/// A tensor that calls `open` only when its elements are needed, and then checks the dtype and the shape.
/// `stored` holds the elements and a small description of them, and serves to announce reads without opening
/// it.
[[nodiscard]] Tensor deferred(DType dtype, Shape shape, SourcePtr stored, std::function<Tensor()> open);

/// Throws unless a stored tensor has this dtype and shape.
void require_layout(const Tensor& tensor, DType dtype, const Shape& shape);

}  // namespace ckpt
