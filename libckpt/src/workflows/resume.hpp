// Finds what a live model and its optimizer load from a checkpoint.
#pragma once

#include <string>
#include <string_view>

#include "ckpt/checkpoint.hpp"
#include "ckpt/roles.hpp"

#include "pytorch/optimizer_state.hpp"

namespace ckpt {

/// The model at or below `at`, as a state dict. An average's counter is kept only if it is among the `own`
/// keys.
[[nodiscard]] Part saved_weights(Checkpoint& checkpoint, std::string_view at, const Names& own);

struct SavedOptimizer {
  std::string path;
  /// The slots have names only if the files record them.
  Groups groups;
  /// For slots without names: those that they have if each group is in the model's order. It is empty if even
  /// that leaves a choice.
  Names guessed_names;
};

/// The one optimizer at or below `optimizer_at`, or else beside the model. Throws unless there is exactly
/// one.
[[nodiscard]] SavedOptimizer saved_optimizer(Checkpoint& checkpoint, std::string_view model_at,
                                             std::string_view optimizer_at);

/// Keys optimizer state by name, as `get_state_dict` does. Returns whether it had to assume that the state is
/// in the model's order.
bool key_optimizers_by_name(Checkpoint& checkpoint);

}  // namespace ckpt
