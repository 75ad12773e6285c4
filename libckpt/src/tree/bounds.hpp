#pragma once

#include "ckpt/value.hpp"

namespace ckpt {

/// Throws if a tree that was read from `input_size` bytes exceeds Limits::depth or Limits::expansion. After
/// this check, walking the tree or reading its tensors takes time proportional to the input's size.
void require_bounded(Value root, std::uint64_t input_size, bool counts_elements = true);

}  // namespace ckpt
