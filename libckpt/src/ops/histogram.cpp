#include "ops/histogram.hpp"

#include <algorithm>
#include <cmath>

#include "ckpt/statistics.hpp"

#include "base/fail.hpp"
#include "stream/checksums.hpp"
#include "stream/tiles.hpp"
#include "tensor/numbers.hpp"

namespace ckpt {
namespace {

Histogram count(DType dtype, std::span<const std::byte> elements, Interval interval, std::size_t bins) {
  // The bounds are halved first, since the full width of the interval may overflow a double.
  const double half_width = interval.high / 2 - interval.low / 2;
  const auto last = static_cast<double>(bins - 1);
  Histogram histogram(bins);
  decode_in_chunks(dtype, elements, [&](std::span<const double> numbers) {
    for (const double number : numbers) {
      if (std::isnan(number) || number < interval.low || number > interval.high) continue;
      const double share = half_width > 0 ? (number / 2 - interval.low / 2) / half_width : 0.5;
      ++histogram[static_cast<std::size_t>(std::min(share * static_cast<double>(bins), last))];
    }
  });
  return histogram;
}

}  // namespace

std::vector<Histogram> histograms_of(std::span<const NamedTensor> tensors,
                                     std::span<const Interval> intervals, std::size_t bins,
                                     const RunOptions& run) {
  if (bins == 0 || intervals.size() != tensors.size())
    bad_request("histograms need at least one bin, and an interval for each tensor");
  std::vector<Histogram> histograms(tensors.size());
  std::vector<NamedTensor> counted;
  std::vector<std::size_t> positions;
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    const auto [low, high] = intervals[index];
    if (!has_numbers(tensors[index].tensor) || !std::isfinite(low) || !std::isfinite(high)) continue;
    histograms[index].resize(bins);
    counted.push_back(tensors[index]);
    positions.push_back(index);
  }

  Executor executor(run);
  scan(
      executor, counted,
      [&](const Tile& tile, std::span<const std::byte> bytes) {
        return count(counted[tile.tensor].tensor.dtype(), bytes, intervals[positions[tile.tensor]], bins);
      },
      [&](const Tile& tile, const Histogram& part) {
        Histogram& whole = histograms[positions[tile.tensor]];
        std::ranges::transform(whole, part, whole.begin(), std::plus());
      });
  verify_checksums(executor, counted);
  return histograms;
}

}  // namespace ckpt
