// The loss function.
#pragma once

#include "engine/mixup.hpp"
#include "engine/samples.hpp"

namespace trainer {

/// How well the model did on one batch.
struct Score {
  at::Tensor loss;
  std::int64_t samples = 0;
  /// The number of terms of which the loss is the mean.
  std::int64_t terms = 0;
  /// For the meters. They are undefined unless the model classifies. The classes lie along the last
  /// dimension.
  at::Tensor logits;
  at::Tensor classes;
};

/// The loss is the model's own if it has one. Otherwise it is the cross entropy for targets that are class
/// numbers, and the mean squared error for real ones. `shares` is empty unless the batch was mixed.
[[nodiscard]] Score score_of(const Config& config, const Values& outputs, const Batch& batch,
                             const MixingShares& shares = {});

}  // namespace trainer
