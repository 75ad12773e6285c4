// The second half of diff: the elements.
#pragma once

#include <span>
#include <vector>

#include "ops/compare_trees.hpp"

namespace ckpt {

/// One result for each pair. Verifies the stored CRCs, unless it stops at the first difference.
[[nodiscard]] std::vector<TensorChange> compare_tensors(std::span<const TensorPair> pairs,
                                                        const DiffOptions& options);

}  // namespace ckpt
