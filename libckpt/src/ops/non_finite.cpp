#include "ops/non_finite.hpp"

#include <cmath>

#include "base/bytes.hpp"
#include "base/vectorised.hpp"
#include "ops/moments.hpp"
#include "tensor/numbers.hpp"

namespace ckpt {
namespace {

/// Without its sign, an IEEE number is finite if its bits are less than infinity's.
template <typename Bits, Bits kInfinity>
bool all_below(std::span<const std::byte> elements) {
  Bits largest = 0;
  for (std::size_t at = 0; at < elements.size(); at += sizeof(Bits))
    largest = std::max(largest, static_cast<Bits>(load<Bits>(&elements[at]) << 1U));
  return largest < static_cast<Bits>(kInfinity << 1U);
}

/// A quick test. It also returns false for dtypes that it cannot test.
CKPT_VECTORISED bool is_plainly_finite(DType dtype, std::span<const std::byte> elements) {
  switch (dtype) {
    case DType::float16: return all_below<std::uint16_t, 0x7C00>(elements);
    case DType::bfloat16: return all_below<std::uint16_t, 0x7F80>(elements);
    case DType::float32: return all_below<std::uint32_t, 0x7F80'0000>(elements);
    case DType::float64: return all_below<std::uint64_t, 0x7FF0'0000'0000'0000>(elements);
    default: return !is_floating_point(dtype) && !is_complex(dtype);
  }
}

}  // namespace

NonFinite count_non_finite(DType dtype, std::span<const std::byte> elements) {
  if (is_plainly_finite(dtype, elements)) return {};
  const Statistics numbers = Moments::of(dtype, elements).statistics();
  return {numbers.nans, numbers.infinities};
}

bool is_by_design(const NonFinite& found, const NamedTensor& named) {
  if (found.nans > 0) return false;
  const std::string_view name = std::string_view(named.name).substr(named.name.find_last_of("./") + 1);
  const auto starts_at = [&](double value) { return peek(named.tensor, 0, 1) == std::vector{value}; };
  if (name == "min_val" || name == "min_vals") return starts_at(HUGE_VAL);
  if (name == "max_val" || name == "max_vals") return starts_at(-HUGE_VAL);
  return name.ends_with("mask");
}

}  // namespace ckpt
