// Mixup and CutMix, which mix each sample of a batch with its partner in the reversed batch.
#pragma once

#include <vector>

#include "engine/models.hpp"

namespace trainer {

/// The weight of each sample's own target in its mixture. One number stands for all samples.
using MixingShares = std::vector<double>;

/// Replaces `batch` with its mixture. Throws for an odd batch size, because the middle sample would be mixed
/// with itself.
[[nodiscard]] MixingShares mix_inputs(const MixupConfig& config, at::Tensor& batch, at::Generator& generator);

/// Returns `share * targets + (1 - share) * targets.flip(0)`.
[[nodiscard]] at::Tensor mix_targets(const at::Tensor& targets, const MixingShares& shares);

}  // namespace trainer
