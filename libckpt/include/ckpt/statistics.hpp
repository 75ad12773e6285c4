// Statistics of tensor values. Threads may share the tensors.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "ckpt/io.hpp"
#include "ckpt/tensor.hpp"

namespace ckpt {

/// The statistics of one tensor. A complex element counts as two numbers, and a quantized element counts as
/// its stored integer.
struct Statistics {
  std::uint64_t numbers = 0;
  std::uint64_t zeros = 0;
  std::uint64_t nans = 0;
  std::uint64_t infinities = 0;
  // The fields below include only the finite numbers, and are NaN if there are too few of them.
  double minimum = 0;
  double maximum = 0;
  double mean = 0;
  double deviation = 0;  ///< The standard deviation with Bessel's correction, as in torch.std.
};

/// Reads the tensors, and returns one result for each. The result is nullopt for a meta tensor, and for a
/// dtype that packs several numbers into an element. Throws ErrorKind::corrupt if a stored CRC is wrong.
[[nodiscard]] std::vector<std::optional<Statistics>> statistics_of(std::span<const NamedTensor> tensors,
                                                                   const RunOptions& run = {});

}  // namespace ckpt
