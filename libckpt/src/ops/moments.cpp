#include "ops/moments.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "base/vectorised.hpp"
#include "tensor/numbers.hpp"

namespace ckpt {
namespace {

/// Calls `visit` with each number and its lane.
template <typename Visit>
void in_lanes(std::span<const double> numbers, const Visit& visit) {
  const std::size_t whole = numbers.size() / kLanes * kLanes;
  for (std::size_t start = 0; start < whole; start += kLanes) {
    for (std::size_t lane = 0; lane < kLanes; ++lane) visit(numbers[start + lane], lane);
  }
  for (std::size_t index = whole; index < numbers.size(); ++index) visit(numbers[index], index - whole);
}

using Sums = Moments::Sums;

CKPT_VECTORISED Sums sums_of(std::span<const double> numbers) {
  Lanes minimum;
  Lanes maximum;
  minimum.fill(HUGE_VAL);
  maximum.fill(-HUGE_VAL);
  Lanes sum{};
  in_lanes(numbers, [&](double number, std::size_t lane) {
    minimum[lane] = number < minimum[lane] ? number : minimum[lane];
    maximum[lane] = number > maximum[lane] ? number : maximum[lane];
    sum[lane] += number;
  });
  const double mean = sum_of(sum) / static_cast<double>(numbers.size());
  Lanes squares{};
  in_lanes(numbers,
           [&](double number, std::size_t lane) { squares[lane] += (number - mean) * (number - mean); });
  return {std::ranges::min(minimum), std::ranges::max(maximum), mean, sum_of(squares),
          static_cast<std::uint64_t>(std::count(numbers.begin(), numbers.end(), 0.0))};
}

/// The same in one pass, for a multiple of kLanes. The sums are taken around the first number, which lies
/// within sqrt(n) deviations of the mean, so little of a double's precision is lost.
CKPT_VECTORISED Sums sums_of_float32(std::span<const std::byte> elements) {
  std::array<float, kLanes> minimum{};
  std::array<float, kLanes> maximum{};
  minimum.fill(HUGE_VALF);
  maximum.fill(-HUGE_VALF);
  std::array<std::uint32_t, kLanes> zeros{};
  Lanes sum{};
  Lanes squares{};
  const std::size_t count = elements.size() / sizeof(float);
  const double origin = load<float>(elements.data());
  for (std::size_t start = 0; start < count; start += kLanes) {
#pragma GCC unroll 1
    for (std::size_t lane = 0; lane < kLanes; ++lane) {
      const auto number = load<float>(&elements[(start + lane) * sizeof(float)]);
      minimum[lane] = number < minimum[lane] ? number : minimum[lane];
      maximum[lane] = number > maximum[lane] ? number : maximum[lane];
      zeros[lane] += number == 0 ? 1U : 0U;
      sum[lane] += number;
      squares[lane] += (number - origin) * (number - origin);
    }
  }
  const double mean = sum_of(sum) / static_cast<double>(count);
  return {std::ranges::min(minimum), std::ranges::max(maximum), mean,
          std::max(sum_of(squares) - (static_cast<double>(count) * (mean - origin) * (mean - origin)), 0.0),
          std::accumulate(zeros.begin(), zeros.end(), std::uint64_t{0})};
}

}  // namespace

Moments Moments::of_finite(std::span<const double> numbers) {
  return numbers.empty() ? Moments() : Moments(sums_of(numbers), numbers.size());
}

Moments::Moments(const Sums& sums, std::size_t count)
    : counts_{.numbers = count,
              .zeros = sums.zeros,
              .minimum = sums.minimum,
              .maximum = sums.maximum,
              .mean = sums.mean},
      finite_(static_cast<double>(count)),
      squares_(sums.squares) {}

Moments Moments::of_numbers(std::span<double> numbers) {
  // NaN and infinity are rare, and any of them makes the mean non-finite.
  if (const Moments moments = of_finite(numbers); std::isfinite(moments.counts_.mean)) return moments;
  const auto nans = static_cast<std::uint64_t>(
      std::ranges::count_if(numbers, [](double number) { return std::isnan(number); }));
  const std::size_t others =
      std::ranges::remove_if(numbers, [](double number) { return !std::isfinite(number); }).size();
  Moments moments = of_finite(numbers.first(numbers.size() - others));
  moments.counts_.numbers = numbers.size();
  moments.counts_.nans = nans;
  moments.counts_.infinities = others - nans;
  return moments;
}

Moments Moments::of(DType dtype, std::span<const std::byte> elements) {
  Moments moments;
  const auto add_any = [&](std::span<const std::byte> part) {
    decode_in_chunks(dtype, part, [&](std::span<double> numbers) { moments.add(of_numbers(numbers)); });
  };
  std::array<float, 4096> scratch;  // NOLINT(*-member-init): filled before each use
  const std::size_t chunk = scratch.size() * element_size(dtype);
  for (; fits_float32(dtype) && elements.size() >= chunk; elements = elements.subspan(chunk)) {
    const Sums sums = sums_of_float32(as_float32(dtype, elements.first(chunk), scratch));
    std::isfinite(sums.mean) ? moments.add(Moments(sums, scratch.size())) : add_any(elements.first(chunk));
  }
  add_any(elements);
  return moments;
}

// Chan, Golub and LeVeque's rule for joining two variances.
void Moments::add(const Moments& other) {
  counts_.numbers += other.counts_.numbers;
  counts_.zeros += other.counts_.zeros;
  counts_.nans += other.counts_.nans;
  counts_.infinities += other.counts_.infinities;
  if (other.finite_ == 0) return;
  counts_.minimum = std::min(counts_.minimum, other.counts_.minimum);
  counts_.maximum = std::max(counts_.maximum, other.counts_.maximum);
  const double shift = other.counts_.mean - counts_.mean;
  const double share = other.finite_ / (finite_ + other.finite_);
  squares_ += other.squares_ + (finite_ * share * shift * shift);
  counts_.mean += shift * share;
  finite_ += other.finite_;
}

Statistics Moments::statistics() const {
  Statistics result = counts_;
  if (finite_ == 0) result.minimum = result.maximum = result.mean = NAN;
  result.deviation = finite_ > 1 ? std::sqrt(squares_ / (finite_ - 1)) : NAN;
  return result;
}

}  // namespace ckpt
