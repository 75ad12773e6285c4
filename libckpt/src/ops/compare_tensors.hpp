// The second half of diff(): comparing the elements of tensors.
#pragma once

#include <span>
#include <vector>

#include "ops/compare_trees.hpp"

namespace ckpt {

/// Returns one result for each pair. Also verifies the stored CRCs, unless it stops at the first difference.
[[nodiscard]] std::vector<TensorChange> compare_tensors(std::span<const TensorPair> pairs,
                                                        const DiffOptions& options);

}  // namespace ckpt
