#pragma once

#include "ckpt/cast.hpp"

namespace ckpt {

/// One floating-point tensor in another dtype, converted as it is read.
[[nodiscard]] Tensor cast_tensor(const Tensor& tensor, DType dtype, const CastOptions& options = {});

}  // namespace ckpt
