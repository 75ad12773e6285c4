#pragma once

#include <string>
#include <utility>
#include <vector>

#include "ckpt/value.hpp"

namespace ckpt {

/// An EMA that is a submodule of the model, so that its keys stand among the model's own.
struct InnerAverage {
  /// What all its keys start with, such as "model_ema.".
  std::string lead;
  /// The key of each weight, and the key of its average.
  std::vector<std::pair<std::string, std::string>> keys;
  /// Whether the state dict has no model outside `lead`. The weights' keys are then those of the plain model.
  bool is_alone = false;
};

/// A layer that only happens to be called "ema" is not among the results. Throws ErrorKind::ambiguous for an
/// average whose weights cannot be told.
[[nodiscard]] std::vector<InnerAverage> find_inner_averages(Value state_dict);

}  // namespace ckpt
