#pragma once

#include <functional>

#include "config/section.hpp"

namespace trainer {

/// How often an option is updated from its schedule. Every option is also set at the start of a new run.
enum class Interval : std::uint8_t { never, epoch, step };

struct Schedule {
  /// The value at `where`, the fraction of the run's batches that is done.
  std::function<double(double where)> at;
  Interval interval = Interval::never;
};

[[nodiscard]] Schedule fixed_value(double value);

/// One of fvcore's eight schedulers, for a run of `phases` train phases and an option whose values lie in
/// `range`.
[[nodiscard]] Schedule read_schedule(Section section, std::int64_t phases, const Range& range = kNotNegative);

}  // namespace trainer
