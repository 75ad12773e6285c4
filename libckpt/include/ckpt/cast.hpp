#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "ckpt/checkpoint.hpp"

namespace ckpt {

/// Finite values of one tensor that were too large for the new dtype.
struct Overflow {
  std::string path;
  std::uint64_t elements = 0;
};

struct CastReport {
  std::size_t tensors = 0;
  /// Tensors are cast as they are read, so ask this after the checkpoint has been saved once.
  std::function<std::vector<Overflow>()> overflows;
};

/// Casts the floating-point tensors as Tensor.to does. Ties stay. An optimizer's scalars keep their dtype:
/// a step count of 901 would be 900 in bfloat16.
///
/// Throws ErrorKind::bad_request unless `dtype` is a floating-point type with a sign.
CastReport cast(Checkpoint& checkpoint, DType dtype);

/// Marks every tensor as lying on the CPU, so that it loads on a machine without the original device.
void move_to_cpu(Checkpoint& checkpoint);

}  // namespace ckpt
