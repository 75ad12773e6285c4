// The loss function, with mixup and label smoothing.
#pragma once

#include <ATen/core/Generator.h>

#include "engine/dataset.hpp"

namespace trainer {

/// Draws mixup's lambda, the weight of a batch when it is mixed with its own reverse. It is 1 for no mixing.
[[nodiscard]] double draw_mixup_share(const MixupConfig& config, at::Generator& generator);

/// Returns `share * batch + (1 - share) * batch.flip(0)`. Throws for an odd batch size, because the middle
/// sample would be mixed with itself.
[[nodiscard]] at::Tensor mix(const at::Tensor& batch, double share);

/// The mean cross entropy. `mixup_share` is given for a training batch under mixup.
[[nodiscard]] at::Tensor loss_of(const Config& config, const at::Tensor& logits, const at::Tensor& target,
                                 std::optional<double> mixup_share);

}  // namespace trainer
