#pragma once

#include "ckpt/tensor.hpp"

namespace ckpt {

/// The same elements, for a reader that takes them in order and a few at a time, as from one of many ranks'
/// flat buffers. Those reads are served from windows of `window_size` bytes. All windows together stay below
/// a fixed size, past which reads go straight through.
[[nodiscard]] Tensor buffered(Tensor tensor, std::size_t window_size);

}  // namespace ckpt
