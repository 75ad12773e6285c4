// Whether a checkpoint's keys fit a model.
#pragma once

#include "engine/models.hpp"

namespace trainer {

/// Removes the `module` that a DataParallel inside the model has put into the checkpoint's keys, and returns
/// all wrappers that loading has to see through. Throws with the command that would
/// fix the keys if any are missing, unexpected or of another shape. The model must not be sharded yet.
Wrappers fit_keys(ckpt::Checkpoint& checkpoint, const Model& model, const ModelConfig& config,
                  bool averaged = false);

}  // namespace trainer
