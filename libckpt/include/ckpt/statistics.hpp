#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "ckpt/io.hpp"
#include "ckpt/tensor.hpp"

namespace ckpt {

/// A complex element counts as two numbers, and a quantized one as its stored integer.
struct Statistics {
  std::uint64_t numbers = 0;
  std::uint64_t zeros = 0;
  std::uint64_t nans = 0;
  std::uint64_t infinities = 0;
  // These are of the finite numbers, and NaN where there are too few.
  double minimum = 0;
  double maximum = 0;
  double mean = 0;
  double deviation = 0;  ///< With Bessel's correction, as torch.std gives it.
};

/// Reads the tensors, and throws if a stored CRC is wrong. Meta tensors and packed dtypes have no statistics.
[[nodiscard]] std::vector<std::optional<Statistics>> statistics_of(std::span<const NamedTensor> tensors,
                                                                   const RunOptions& run = {});

}  // namespace ckpt
