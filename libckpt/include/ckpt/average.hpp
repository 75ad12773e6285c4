// Averages the weights of several checkpoints. Threads may share the input checkpoints.
#pragma once

#include <span>
#include <vector>

#include "ckpt/checkpoint.hpp"

namespace ckpt {

struct AverageOptions {
  /// One coefficient for each checkpoint, or none for a plain mean. They are divided by their sum.
  std::vector<double> coefficients;
};

/// Returns a plain state dict with the mean of the checkpoints' model weights.
///
/// The mean is computed when a tensor is read. It is summed in double precision, and rounded to the widest of
/// the inputs' dtypes; float16 mixed with bfloat16 gives float32. Tensors that are not floating-point, such
/// as `num_batches_tracked`, are copied from the last checkpoint. The result may outlive the inputs.
///
/// Throws as choose_weights() does, and ErrorKind::unsupported for quantized, sparse or meta tensors. Throws
/// ErrorKind::bad_request if there are fewer than two checkpoints, if their keys or shapes differ, or if the
/// coefficients have the wrong count or no positive sum.
[[nodiscard]] Checkpoint average(std::span<const Checkpoint> checkpoints, const AverageOptions& options = {});

}  // namespace ckpt
