#pragma once

#include <string>
#include <vector>

#include "ckpt/value.hpp"

namespace ckpt {

/// One line of a tree for people to read.
struct OutlineRow {
  std::size_t depth = 0;
  std::string label;
  Value value;              ///< The first of the entries that the row stands for.
  std::size_t repeats = 1;  ///< How many entries it stands for.
  /// If not 0, the row has no value, and says that this many rows without tensors are left out.
  std::size_t omitted = 0;
};

/// The tree, with entries that differ only in their numbers folded into one row: `layers.{0..11}.weight`.
/// Folding also cuts long runs of rows that have no tensor.
[[nodiscard]] std::vector<OutlineRow> outline(Value root, bool fold = true);

}  // namespace ckpt
