// Finds the models and the optimizers in a checkpoint. These functions change nothing, so threads may share
// the tree.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/value.hpp"

namespace ckpt {

/// What a subtree of a checkpoint contains.
enum class Role : std::uint8_t {
  weights,           ///< A model's state dict.
  averaged_weights,  ///< The state dict of an EMA or an AveragedModel.
  /// The weights that the optimizer trains, if the trainer saved the EMA as the model's state dict.
  /// mmengine's EMAHook and Lightning's WeightAveraging do that.
  unaveraged_weights,
  module,     ///< A whole pickled nn.Module.
  optimizer,  ///< An optimizer's state dict.
};

/// Returns a stable name for scripts, such as "averaged-weights".
[[nodiscard]] std::string_view role_name(Role role);

/// A subtree whose role was recognised.
struct Part {
  Role role = Role::weights;
  std::string path;
  Value value;

  /// Returns true for a second set of a model's weights, such as its EMA. Renaming the model's keys renames
  /// those of the copy too.
  [[nodiscard]] bool is_copy() const {
    return role == Role::averaged_weights || role == Role::unaveraged_weights;
  }
  /// Returns true for weights that are stored as a state dict, not as a pickled module.
  [[nodiscard]] bool is_state_dict() const { return role == Role::weights || is_copy(); }
  /// Returns true if the path `inner` leads to something inside this part.
  [[nodiscard]] bool holds(std::string_view inner) const {
    return path.empty() || (inner.starts_with(path) && inner.substr(path.size()).starts_with('/'));
  }
};

/// Returns the models and the optimizers below `root`, in saved order. They are recognised first by their
/// structure, and then by common key names such as "model" and "ema".
///
/// A part that appears under several paths is listed once. Parts are nested only where a state dict has other
/// entries next to its weights, such as an optimizer state.
[[nodiscard]] std::vector<Part> find_parts(Value root);
/// Returns only the parts that have this role.
[[nodiscard]] std::vector<Part> find_parts(Value root, Role role);

/// Returns the model's weights at or below the path `at`. It returns the EMA weights instead if `averaged` is
/// set, or if there are no others.
///
/// Throws ErrorKind::ambiguous if several sets of weights qualify, and ErrorKind::bad_request if none does or
/// the path does not exist.
[[nodiscard]] Part choose_weights(Value root, bool averaged = false, std::string_view at = {});

/// Returns the training step, from a top-level counter such as `global_step` or else from the optimizer
/// state. Returns nullopt if there is neither.
[[nodiscard]] std::optional<std::int64_t> training_step(Value root);

}  // namespace ckpt
