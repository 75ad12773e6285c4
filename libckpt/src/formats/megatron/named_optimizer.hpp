#pragma once

#include "ckpt/value.hpp"

namespace ckpt::megatron {

/// The optimizer state of a torch_dist folder, keyed by the names in `model`. None if it has none. Master
/// weights that are wider than the model's are in an entry `master_weights`.
///
/// Throws for the forms that do not name their parameters.
[[nodiscard]] Value named_optimizer(Value stored, Value common, Value model, Tree& tree);

}  // namespace ckpt::megatron
