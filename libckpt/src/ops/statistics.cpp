#include "ckpt/statistics.hpp"

#include <algorithm>

#include "ops/moments.hpp"
#include "stream/checksums.hpp"
#include "stream/tiles.hpp"
#include "tensor/numbers.hpp"

namespace ckpt {

std::vector<std::optional<Statistics>> statistics_of(std::span<const NamedTensor> tensors,
                                                     const RunOptions& run) {
  std::vector<NamedTensor> numeric;
  std::ranges::copy_if(tensors, std::back_inserter(numeric), has_numbers, &NamedTensor::tensor);

  Executor executor(run);
  std::vector<Moments> moments(numeric.size());
  scan(
      executor, numeric,
      [&](const Tile& tile, std::span<const std::byte> bytes) {
        return Moments::of(numeric[tile.tensor].tensor.dtype(), bytes);
      },
      [&](const Tile& tile, const Moments& part) { moments[tile.tensor].add(part); });
  verify_checksums(executor, numeric);

  std::vector<std::optional<Statistics>> results;
  for (auto next = moments.begin(); const NamedTensor& named : tensors) {
    results.push_back(has_numbers(named.tensor) ? std::optional((next++)->statistics()) : std::nullopt);
  }
  return results;
}

}  // namespace ckpt
