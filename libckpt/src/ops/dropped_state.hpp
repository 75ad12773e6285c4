#pragma once

#include <span>

#include "ckpt/roles.hpp"
#include "ckpt/select.hpp"

#include "pytorch/names.hpp"

namespace ckpt {

/// The paths of the optimizer state that belongs to weights which the filter drops from a model that stays.
/// Their places in the groups are not among them, so that a new layer in their stead starts afresh.
///
/// Throws ErrorKind::ambiguous if the checkpoint does not settle which state that is, and
/// ErrorKind::unsupported if it lies in a pickled optimizer.
[[nodiscard]] Names state_of_dropped_weights(Checkpoint& checkpoint, std::span<const Part> parts,
                                             const Filter& filter);

}  // namespace ckpt
