#include "ops/moments.hpp"

#include <algorithm>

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

struct Sums {
  double minimum;
  double maximum;
  double mean;
  double squares;
  std::uint64_t zeros;
};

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

}  // namespace

Moments Moments::of_finite(std::span<const double> numbers) {
  Moments moments;
  if (numbers.empty()) return moments;
  const Sums sums = sums_of(numbers);
  moments.counts_ = {.numbers = numbers.size(),
                     .zeros = sums.zeros,
                     .minimum = sums.minimum,
                     .maximum = sums.maximum,
                     .mean = sums.mean};
  moments.finite_ = static_cast<double>(numbers.size());
  moments.squares_ = sums.squares;
  return moments;
}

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
  decode_in_chunks(dtype, elements, [&](std::span<double> numbers) { moments.add(of_numbers(numbers)); });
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
