// A download reserves the file's whole size, so what it has not fetched reads as zeros. Only a checksum
// could prove that; without one, the place of the zeros has to tell.
#pragma once

#include <span>

#include "ckpt/io.hpp"
#include "ckpt/tensor.hpp"

namespace ckpt {

/// For each tensor, whether it has no checksum and lies in zeros that may never have been written: a run up
/// to the end of its file, or a long one that starts or ends in the middle of a tensor.
[[nodiscard]] std::vector<bool> find_unwritten(std::span<const NamedTensor> tensors, const RunOptions& run);

}  // namespace ckpt
