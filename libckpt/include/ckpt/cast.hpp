// Changes the dtype or the device of a checkpoint's tensors. No other thread may use the checkpoint during
// these calls.
#pragma once

#include <cstddef>

#include "ckpt/checkpoint.hpp"
#include "ckpt/dtype.hpp"

namespace ckpt {

struct CastOptions {
  /// Allows finite values that are too large for the new dtype. They become what `Tensor.to` would give,
  /// which is usually infinity.
  bool allow_overflow = false;
};

struct CastReport {
  std::size_t tensors = 0;  ///< The number of tensors whose dtype changed.
};

/// Casts the floating-point tensors to `dtype`, as `Tensor.to` does. Tied weights stay tied.
///
/// Tensors that a cast would ruin keep their dtype: quantized tensors and their scales, master weights, and
/// scalars such as `step` and `lr`. If `dtype` has a smaller range than float32, all optimizer state keeps
/// its dtype too.
///
/// Throws ErrorKind::bad_request unless `dtype` is a signed floating-point type, and ErrorKind::unsupported
/// for a tensor subclass that cannot be cast. Elements are cast when they are read, so an overflow throws
/// ErrorKind::bad_request later, from a call such as save().
CastReport cast(Checkpoint& checkpoint, DType dtype, const CastOptions& options = {});

/// Sets the device of every tensor to the CPU, so that the checkpoint loads on a machine without the original
/// device. Meta tensors are not changed.
void move_to_cpu(Checkpoint& checkpoint);

}  // namespace ckpt
