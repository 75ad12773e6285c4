#pragma once

#include <span>

#include "ckpt/roles.hpp"
#include "ckpt/select.hpp"

#include "pytorch/names.hpp"

namespace ckpt {

/// The paths of the optimizer state of the weights that the filter drops from a model that is otherwise kept.
/// Their entries in the parameter groups stay, so that a layer that replaces them starts with fresh state.
///
/// Throws ErrorKind::ambiguous if the checkpoint does not show which state that is, and
/// ErrorKind::unsupported if it lies in a pickled optimizer.
[[nodiscard]] Names state_of_dropped_weights(Checkpoint& checkpoint, std::span<const Part> parts,
                                             const Filter& filter);

}  // namespace ckpt
