#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ckpt/statistics.hpp"

namespace ckpt {

struct Interval {
  double low = 0;
  double high = 0;
};

/// Counts of numbers in bins of equal width. The last bin includes its upper edge.
using Histogram = std::vector<std::uint64_t>;

/// A histogram of each tensor over its interval; numbers outside it, and NaN, are not counted. It is empty
/// for a tensor that has no statistics, and for an interval that is not finite. Throws if a stored CRC is
/// wrong.
[[nodiscard]] std::vector<Histogram> histograms_of(std::span<const NamedTensor> tensors,
                                                   std::span<const Interval> intervals, std::size_t bins,
                                                   const RunOptions& run = {});

}  // namespace ckpt
