#pragma once

#include <span>

#include "ckpt/checkpoint.hpp"
#include "ckpt/roles.hpp"

namespace ckpt {

/// An averaged copy as the state dict that the plain model loads: under the model's names, without the
/// trainer's bookkeeping, and with the model's own entries where the copy has none, such as its buffers.
///
/// With `must_fit`, throws ErrorKind::ambiguous if a model is among `parts` and the copy's names are not its.
[[nodiscard]] Value plain_copy(Checkpoint& checkpoint, const Part& copy, std::span<const Part> parts,
                               bool must_fit);

}  // namespace ckpt
