#pragma once

#include <memory>
#include <unordered_set>

#include <torch/optim/optimizer.h>

#include "ckpt/sharding.hpp"

#include "engine/optimizer_plan.hpp"

namespace trainer {

/// The optimizer, with its groups, schedules, clipping and LARC. Under `zero` it lists all parameters, but
/// updates and keeps state for only those that are assigned to this rank.
class Updater {
 public:
  Updater(const Request& request, OptimizerPlan plan, const std::vector<Parameter>& parameters,
          const Group& group);

  [[nodiscard]] torch::optim::Optimizer& optimizer() const { return *optimizer_; }
  [[nodiscard]] double learning_rate() const;

  [[nodiscard]] const ckpt::ParameterGroups& names() const { return names_; }
  [[nodiscard]] ckpt::PartitionOrder partition_order() const;
  /// Whether this rank keeps optimizer state for the parameter.
  [[nodiscard]] bool owns(const at::Tensor& parameter) const;

  [[nodiscard]] bool is_scheduled(std::size_t group, const std::string& option) const;
  /// Sets each option that has this update interval to its scheduled value at `where`.
  void refresh(Interval interval, double where);

  /// Takes one optimizer step with the accumulated gradients of `batches` batches, and clears them.
  void step(double where, std::int64_t batches);

 private:
  void assign_to_ranks();
  /// The L2 norm of each tensor, over all ranks if each holds only some rows.
  [[nodiscard]] at::Tensor norms_of(const std::vector<at::Tensor>& tensors) const;
  void clip(double most) const;
  void step_with_larc(const LarcConfig& larc);

  OptimizerConfig config_;
  std::optional<double> clip_grad_norm_;
  const Group* group_;
  bool sums_norms_;
  ckpt::ParameterGroups names_;
  std::vector<std::pair<at::Tensor, std::int64_t>> owners_;  // empty unless under `zero`
  std::unordered_set<const void*> of_other_ranks_;
  std::vector<at::Tensor> parameters_;
  std::vector<OptionSchedules> schedules_;  // by group
  std::unique_ptr<torch::optim::Optimizer> optimizer_;
};

}  // namespace trainer
