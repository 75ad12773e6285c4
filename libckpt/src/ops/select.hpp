#pragma once

#include "ckpt/select.hpp"

namespace ckpt {

/// Notes what work on the weights alone may miss: tensors in no state dict, and a pickled module's extra
/// state.
void note_beside_weights(Checkpoint& checkpoint);

}  // namespace ckpt
