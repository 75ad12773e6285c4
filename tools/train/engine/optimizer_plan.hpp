// Decides on the optimizer and its parameter groups, from the config and from the checkpoint.
#pragma once

#include "engine/models.hpp"

namespace trainer {

struct ParameterGroup {
  OptionSchedules options;
  std::vector<at::Tensor> parameters;
  std::vector<std::string> names;
};

struct OptimizerPlan {
  OptimizerConfig config;
  std::vector<ParameterGroup> groups;
};

/// The config's optimizer.
[[nodiscard]] OptimizerPlan plan_optimizer(const Config& config, const std::vector<Parameter>& parameters);

/// Gives the plan the parameter groups of the checkpoint's optimizer, and also its kind if the user gave no
/// config. Records in the checkpoint which parameter each state belongs to. The model must not be sharded
/// yet.
void follow_saved_optimizer(OptimizerPlan& plan, ckpt::Checkpoint& checkpoint, const Model& model,
                            const Request& request);

}  // namespace trainer
