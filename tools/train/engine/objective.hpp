// The loss, and what changes its inputs and targets.
#pragma once

#include <ATen/core/Generator.h>

#include "engine/dataset.hpp"

namespace trainer {

/// Draws how much of a batch stays when it is mixed with its own reverse: 1 if it is not mixed.
[[nodiscard]] double draw_mixup_share(const MixupConfig& config, at::Generator& generator);

/// `share` of the tensor and the rest of its reverse. Throws for an odd batch, whose middle sample would meet
/// itself.
[[nodiscard]] at::Tensor mix(const at::Tensor& batch, double share);

/// The mean cross entropy. `mixup_share` is given for a training batch under mixup.
[[nodiscard]] at::Tensor loss_of(const Config& config, const at::Tensor& logits, const at::Tensor& target,
                                 std::optional<double> mixup_share);

}  // namespace trainer
