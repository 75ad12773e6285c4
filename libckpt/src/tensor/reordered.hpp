#pragma once

#include "tensor/source.hpp"

namespace ckpt {

/// The elements of a view whose storage is not in row-major order, such as a transposed matrix, for a reader
/// that takes them piece by piece.
///
/// Each row-major piece of such a view has a few elements in every part of the storage, so reading the pieces
/// directly reads the storage over and over. Instead, the view is cut into boxes that are compact in the
/// storage. Each is read once, put into row-major order, and kept in scratch space until it is used up.
[[nodiscard]] Tensor reordered(DType dtype, const Shape& shape, const View& view);

}  // namespace ckpt
