#pragma once

#include <string_view>

#include "ckpt/checkpoint.hpp"

#include "pytorch/optimizer_state.hpp"

namespace ckpt {

/// A checkpoint split up for the layouts that hold one model and one optimizer.
struct RunParts {
  Value weights;  ///< A state dict.
  /// Every slot has the name and the shape of one of the weights. Empty if there is no optimizer.
  Groups groups;
  Value rest;  ///< A dict of everything else.
};

/// What to do about optimizer state that such a layout cannot hold.
[[nodiscard]] Remedies remedies_for_unfit_optimizer();

/// The optimizer must be keyed by name. Takes both out of the checkpoint's tree.
/// Throws ErrorKind::unsupported, naming the `layout`, for state that has no place there.
[[nodiscard]] RunParts split_run(Checkpoint& checkpoint, std::string_view layout);

}  // namespace ckpt
