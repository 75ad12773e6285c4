#pragma once

#include <span>

#include "ckpt/checkpoint.hpp"
#include "ckpt/roles.hpp"

namespace ckpt {

/// Turns EMA weights into a state dict that the plain model can load. The result has the model's keys and
/// none of the trainer's bookkeeping. Entries that the EMA lacks, such as buffers, are taken from the model.
///
/// With `must_fit`, throws ErrorKind::ambiguous if `parts` has a model and the EMA's keys do not match it.
[[nodiscard]] Value plain_copy(Checkpoint& checkpoint, const Part& copy, std::span<const Part> parts,
                               bool must_fit);

}  // namespace ckpt
