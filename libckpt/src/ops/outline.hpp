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
};

/// The tree, with entries that differ only in their numbers folded into one row: `layers.{0..11}.weight`.
[[nodiscard]] std::vector<OutlineRow> outline(Value root, bool fold = true);

}  // namespace ckpt
