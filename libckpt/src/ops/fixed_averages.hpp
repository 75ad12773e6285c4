// Some averaged copies cannot follow their model when its keys change: a pickled module, torch-ema's list of
// `shadow_params`, and one that lies in the model's own state dict, as Stable Diffusion's `model_ema.*` does.
#pragma once

#include <functional>

#include "ops/renaming.hpp"

namespace ckpt {

/// Throws ErrorKind::unsupported if such a copy would no longer fit `model`, once only the paths are left
/// that `keeps` accepts and `rule` has renamed the model's keys.
void require_averages_in_step(Value root, const Part& model,
                              const std::function<bool(std::string_view)>& keeps, const Rule& rule);

}  // namespace ckpt
