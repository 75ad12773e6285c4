#pragma once

#include <cmath>
#include <span>

#include "ckpt/statistics.hpp"

namespace ckpt {

/// Statistics of a tensor's values, in a form that can be merged across tiles without losing precision.
class Moments {
 public:
  struct Sums {
    double minimum;
    double maximum;
    double mean;
    double squares;  ///< Around the mean.
    std::uint64_t zeros;
  };

  Moments() = default;
  /// The dtype must be numeric.
  [[nodiscard]] static Moments of(DType dtype, std::span<const std::byte> elements);

  void add(const Moments& other);
  [[nodiscard]] Statistics statistics() const;

 private:
  Moments(const Sums& sums, std::size_t count);
  [[nodiscard]] static Moments of_numbers(std::span<double> numbers);
  [[nodiscard]] static Moments of_finite(std::span<const double> numbers);

  Statistics counts_{.minimum = HUGE_VAL, .maximum = -HUGE_VAL};
  double finite_ = 0;
  double squares_ = 0;  // around the mean
};

}  // namespace ckpt
