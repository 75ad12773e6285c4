#pragma once

#include "ckpt/checkpoint.hpp"

namespace ckpt {

/// If `folder` is a Hub model whose config ties its embeddings, gives it the tied weights that
/// save_pretrained left out, as far as the model in `other` has them.
void restore_tied_weights(Checkpoint& folder, const Checkpoint& other);

}  // namespace ckpt
