#pragma once

#include "ckpt/value.hpp"

namespace ckpt {

/// Throws if a tree that was read from `input_size` bytes exceeds Limits::depth, or its text
/// Limits::expansion. Views that exceed the latter become oversized (tensor/oversized.hpp). Afterwards,
/// walking the tree or reading its tensors takes time proportional to the input's size.
void apply_limits(Value root, std::uint64_t input_size);

}  // namespace ckpt
