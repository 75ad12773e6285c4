#pragma once

#include "ckpt/value.hpp"

namespace ckpt {

/// Throws unless the tree is within the limits on depth and on expansion, given the bytes that it was read
/// from. Work that is linear in a walk of the tree, or in its tensors' elements, is then linear in the input.
void require_bounded(Value root, std::uint64_t input_size, bool counts_elements = true);

}  // namespace ckpt
