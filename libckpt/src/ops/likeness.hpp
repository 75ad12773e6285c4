// Whether a model would load some weights strictly.
#pragma once

#include <optional>
#include <string>

#include "ckpt/checkpoint.hpp"

namespace ckpt {

struct Unlikeness {
  std::string text;
  Remedies remedies;
};

/// Nullopt if the state dict has exactly the keys and shapes that the weights of `model` have without their
/// wrappers.
[[nodiscard]] std::optional<Unlikeness> compare_with_model(Value weights, const Checkpoint& model);

}  // namespace ckpt
