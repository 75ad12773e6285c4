// The first half of diff(): the differences that show without reading any tensor's elements.
#pragma once

#include <cmath>
#include <vector>

#include "ckpt/diff.hpp"

namespace ckpt {

/// Two tensors of one shape, whose elements are still to be compared.
struct TensorPair {
  NamedTensor first;
  NamedTensor second;
  bool is_packed = false;  ///< Each element packs several quantized values, so no tolerance applies.
};

struct TreeComparison {
  std::vector<Difference> differences;
  std::vector<TensorPair> tensors;
  std::size_t values_compared = 0;
};

[[nodiscard]] TreeComparison compare_trees(Value first, Value second, const DiffOptions& options);

/// Whether two numbers are the same within the tolerances. NaN is the same as NaN.
[[nodiscard]] inline bool is_close(double first, double second, double rtol, double atol) {
  const double distance = std::abs(first - second);
  if (std::isnan(first) && std::isnan(second)) return true;
  return first == second || (std::isfinite(distance) && distance <= atol + (rtol * std::abs(second)));
}

}  // namespace ckpt
