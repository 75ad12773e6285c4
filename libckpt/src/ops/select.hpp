#pragma once

#include "ckpt/select.hpp"

namespace ckpt {

/// Adds notes about what an operation on only the weights may miss: tensors outside a state dict, and a
/// pickled module's extra state.
void note_beside_weights(Checkpoint& checkpoint);

}  // namespace ckpt
