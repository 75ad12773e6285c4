#pragma once

#include <chrono>

#include "engine/objective.hpp"

namespace trainer {

/// The loss and the meters of one phase.
class Tally {
 public:
  explicit Tally(const std::vector<MeterConfig>& meters) : meters_(&meters) {}

  void add(const Score& score);
  /// The throughput of this rank only.
  [[nodiscard]] double samples_per_second() const;
  /// Sums over the ranks, all of which must call it.
  [[nodiscard]] PhaseReport report(const Group& group) const;

 private:
  const std::vector<MeterConfig>* meters_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  double samples_ = 0;
  double terms_ = 0;
  double summed_loss_ = 0;
  std::map<std::int64_t, double> hits_;  // by k
};

}  // namespace trainer
