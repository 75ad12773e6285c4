#pragma once

// EMA weights that have no state dict of their own: those among the model's keys, such as Stable Diffusion's
// `model_ema.*`, and torch-ema's list of `shadow_params`.

#include <optional>
#include <string_view>

#include "ckpt/checkpoint.hpp"

namespace ckpt {

/// The state dict of the model at or below `at`, with such averages in the place of its weights. Nullopt if
/// there are none.
[[nodiscard]] std::optional<Value> with_hidden_average(Checkpoint& checkpoint, std::string_view at);

[[nodiscard]] bool has_hidden_average(Value root, std::string_view at);

}  // namespace ckpt
