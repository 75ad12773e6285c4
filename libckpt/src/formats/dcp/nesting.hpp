#pragma once

// Undoes DCP's flattening of the saved dict.

#include <span>

#include "ckpt/checkpoint.hpp"

#include "formats/dcp/metadata.hpp"

namespace ckpt::dcp {

/// Puts a value at its path, making the dicts and lists on the way.
void insert_at(Tree& tree, Value root, std::span<const PathStep> path, Value value);

/// Flattening turns keys into strings and drops empty dicts. This restores both for optimizers, where the
/// rest of the state tells what was there, and warns of other keys that look like numbers.
void restore_keys(Checkpoint& checkpoint);

/// Removes the entries that belong to an optimizer's `state` or `param_groups`.
void drop_optimizer_entries(std::vector<Entry>& entries);

}  // namespace ckpt::dcp
