// Compares two checkpoints by the model's outputs, where no training steps can be compared.
#pragma once

#include "experiment.hpp"

namespace trainer {

/// Whether the checkpoint is a bare state dict, as `ckpt publish` writes.
[[nodiscard]] bool is_release(const ckpt::Checkpoint& checkpoint);

/// Requires the same outputs from the weights of both checkpoints, and the same weights. A release may also
/// be the other's EMA, and may have been cast to another dtype.
void prove_same_outputs(const Request& request, const OpenCheckpoint& other, Trial& trial,
                        ScratchFolder& scratch);

}  // namespace trainer
