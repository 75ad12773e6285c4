#pragma once

#include <cstddef>

#include "ckpt/checkpoint.hpp"
#include "ckpt/dtype.hpp"

namespace ckpt {

struct CastOptions {
  /// Lets a finite value that is too large for the new dtype become what Tensor.to makes of it.
  bool allow_overflow = false;
};

struct CastReport {
  std::size_t tensors = 0;
};

/// Casts the floating-point tensors as Tensor.to does. Ties stay. What a cast would ruin keeps its dtype,
/// with a note: quantized weights and optimizer state with their scales, an optimizer's scalars such as
/// `step`, and all optimizer state if `dtype` has a smaller range than float32.
///
/// Throws ErrorKind::bad_request unless `dtype` is a floating-point type with a sign, and
/// ErrorKind::unsupported for a tensor subclass that cannot be cast. Tensors are cast as they are read, so
/// it is reading one, as save() does, that throws ErrorKind::bad_request for an overflow.
CastReport cast(Checkpoint& checkpoint, DType dtype, const CastOptions& options = {});

/// Marks every tensor as lying on the CPU, so that it loads on a machine without the original device.
void move_to_cpu(Checkpoint& checkpoint);

}  // namespace ckpt
