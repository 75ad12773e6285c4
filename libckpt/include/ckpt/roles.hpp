#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/value.hpp"

namespace ckpt {

/// What a subtree is.
enum class Role : std::uint8_t {
  weights,           ///< A model's state dict.
  averaged_weights,  ///< The state dict of an EMA or an AveragedModel.
  /// The weights that the optimizer trains, where the trainer saves their average in the model's place, as
  /// mmengine's EMAHook and Lightning's WeightAveraging do.
  unaveraged_weights,
  module,     ///< A whole pickled nn.Module.
  optimizer,  ///< An optimizer's state dict.
};

/// A stable name for scripts, such as "averaged-weights".
[[nodiscard]] std::string_view role_name(Role role);

struct Part {
  Role role = Role::weights;
  std::string path;
  Value value;

  /// Whether it is a second set of a model's weights, which has to follow the model when keys change.
  [[nodiscard]] bool is_copy() const {
    return role == Role::averaged_weights || role == Role::unaveraged_weights;
  }
  [[nodiscard]] bool is_state_dict() const { return role == Role::weights || is_copy(); }
  /// Whether a path leads to something inside this part.
  [[nodiscard]] bool holds(std::string_view inner) const {
    return path.empty() || (inner.starts_with(path) && inner.substr(path.size()).starts_with('/'));
  }
};

/// The parts of a checkpoint in saved order, recognised by structure first and by customary keys second.
/// A part that is shared is listed once. Only a state dict with other entries beside its weights has parts
/// inside it.
[[nodiscard]] std::vector<Part> find_parts(Value root);
/// Those of one role.
[[nodiscard]] std::vector<Part> find_parts(Value root, Role role);

/// The one model at or below the path `at`; its averaged copy only if it stands alone, or if `averaged` asks
/// for it. Throws ErrorKind::ambiguous if there are several, and ErrorKind::bad_request if there is none.
[[nodiscard]] Part choose_weights(Value root, bool averaged = false, std::string_view at = {});

/// The step that training had reached, from a customary counter or else from the optimizer.
[[nodiscard]] std::optional<std::int64_t> training_step(Value root);

}  // namespace ckpt
