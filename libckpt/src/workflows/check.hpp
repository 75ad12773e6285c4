#pragma once

#include "ckpt/check.hpp"  // IWYU pragma: export

namespace ckpt {

/// The part of check() that reads no weights: whether the optimizers fit the model, and which classes are
/// named.
void check_metadata(const Checkpoint& checkpoint, const CheckOptions& options, CheckReport& report);

}  // namespace ckpt
