// Some EMA weights cannot be updated when their model's keys change: a pickled module, torch-ema's list of
// `shadow_params`, and those inside the model's own state dict, such as Stable Diffusion's `model_ema.*`.
#pragma once

#include <functional>

#include "ops/renaming.hpp"

namespace ckpt {

/// Throws ErrorKind::unsupported if such EMA weights would no longer match `model`, after dropping the paths
/// that `keeps` rejects and renaming the model's keys with `rule`.
void require_averages_in_step(Value root, const Part& model,
                              const std::function<bool(std::string_view)>& keeps, const Rule& rule);

/// Throws if `keeps` accepts the path of a pickled EMA module or, unless keys are only renamed, of a list of
/// `shadow_params`.
void require_no_fixed_average(Value root, const Part& model,
                              const std::function<bool(std::string_view)>& keeps, bool is_renaming);

}  // namespace ckpt
