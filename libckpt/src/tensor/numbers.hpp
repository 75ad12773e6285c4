#pragma once

// Elements as numbers. The conversions between floating-point types give PyTorch's results.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "ckpt/tensor.hpp"

#include "tensor/oversized.hpp"

namespace ckpt {

/// Whether decode() takes the dtype. Packed and raw-bit types have no numbers.
[[nodiscard]] bool is_numeric(DType dtype);

[[nodiscard]] inline bool has_numbers(const Tensor& tensor) {
  return tensor.has_data() && is_numeric(tensor.dtype()) && !is_oversized(tensor);
}

/// The numbers in one element: 2 for a complex one.
[[nodiscard]] inline std::size_t numbers_per_element(DType dtype) {
  return is_complex(dtype) ? 2 : 1;
}

[[nodiscard]] inline std::size_t number_size(DType dtype) {
  return element_size(dtype) / numbers_per_element(dtype);
}

/// Fills `out`, which has room for exactly the numbers in `elements`. Exact, but for integers past 2^53.
void decode(DType dtype, std::span<const std::byte> elements, std::span<double> out);
/// The same, rounded to float32.
void decode(DType dtype, std::span<const std::byte> elements, std::span<float> out);

/// Hands `take` the numbers in spans small enough to stay in the cache, which it may change.
template <typename Take>
void decode_in_chunks(DType dtype, std::span<const std::byte> elements, const Take& take) {
  std::array<double, 2048> chunk;  // NOLINT(*-member-init): filled before each use
  const std::size_t width = number_size(dtype);
  while (!elements.empty()) {
    const std::span numbers = std::span(chunk).first(std::min(chunk.size(), elements.size() / width));
    decode(dtype, elements.first(numbers.size() * width), numbers);
    take(numbers);
    elements = elements.subspan(numbers.size() * width);
  }
}

/// Whether convert() can produce the dtype.
[[nodiscard]] bool is_cast_target(DType dtype);

/// Whether float32 holds every value of this floating-point dtype, so that as_float32() takes it.
[[nodiscard]] inline bool fits_float32(DType dtype) {
  return is_cast_target(dtype) && dtype != DType::float64;
}

/// The elements as float32: themselves if they are, and else converted into `scratch`.
[[nodiscard]] std::span<const std::byte> as_float32(DType dtype, std::span<const std::byte> elements,
                                                    std::span<float> scratch);

/// Converts floating-point elements as Tensor.to does, and returns how many finite ones were too large.
std::uint64_t convert(DType from, std::span<const std::byte> elements, DType to, std::span<std::byte> out);

/// Like convert(), for the results of arithmetic: every NaN gets the same bits.
std::uint64_t round_results(std::span<const float> numbers, DType to, std::span<std::byte> out);

/// Consecutive runs of codes, each with a scale of its own.
struct ScaledRuns {
  std::span<const float> scales;
  std::span<const float> zero_points;  ///< Empty if they are all zero.
  std::size_t length = 1;              ///< Of each run.
  std::size_t skipped = 0;             ///< How much of the first run lies before the first code.
};

/// Computes (code - zero point) * scale in float32, and rounds it to `to`. Returns what convert() does.
std::uint64_t multiply_out(DType from, std::span<const std::byte> codes, const ScaledRuns& runs, DType to,
                           std::span<std::byte> out);

/// A few elements of a real tensor, unverified: enough to see whether two shards belong together.
[[nodiscard]] std::vector<double> peek(const Tensor& tensor, std::int64_t first, std::int64_t count);

}  // namespace ckpt
