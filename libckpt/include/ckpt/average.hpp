#pragma once

#include <span>
#include <vector>

#include "ckpt/checkpoint.hpp"

namespace ckpt {

struct AverageOptions {
  /// One for each checkpoint, or none for a plain mean. They are divided by their sum.
  std::vector<double> coefficients;
};

/// A bare state dict with the mean of the checkpoints' weights, which is worked out as it is read: summed in
/// double precision, and rounded to the widest of the dtypes. What is not floating-point is the last one's.
///
/// Throws ErrorKind::bad_request if keys or shapes differ.
[[nodiscard]] Checkpoint average(std::span<const Checkpoint> checkpoints, const AverageOptions& options = {});

}  // namespace ckpt
