// A download reserves the file's whole size, so what it has not fetched reads as zeros. Only a checksum
// could prove that; without one, the place of the zeros has to tell.
#pragma once

#include <span>

#include "ckpt/io.hpp"
#include "ckpt/tensor.hpp"

namespace ckpt {

enum class Evidence : std::uint8_t {
  /// A run up to the end of the file that takes in more than biases, or a long one that cuts into a tensor.
  any,
  /// A run from the middle of a tensor, over further ones, to the end of the file. Sound files cost one read.
  strong,
};

/// For each tensor, whether it has no checksum and lies in zeros that may never have been written.
[[nodiscard]] std::vector<bool> find_unwritten(std::span<const NamedTensor> tensors, Evidence needed,
                                               const RunOptions& run);

}  // namespace ckpt
