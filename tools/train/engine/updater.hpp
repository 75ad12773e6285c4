#pragma once

#include <memory>

#include <torch/optim/optimizer.h>

#include "engine/models.hpp"

namespace trainer {

/// The optimizer, with its groups, schedules, clipping and LARC.
class Updater {
 public:
  /// Throws if there is no parameter to train.
  Updater(const Config& config, const std::vector<Parameter>& parameters);

  [[nodiscard]] torch::optim::Optimizer& optimizer() const { return *optimizer_; }
  [[nodiscard]] double learning_rate() const;

  /// Gives the options of this interval their values at `where`.
  void refresh(Interval interval, double where);

  /// Takes one step with the gradients of `batches` batches, and drops them.
  void step(double where, std::int64_t batches);

 private:
  void step_with_larc(const LarcConfig& larc);

  const Config* config_;
  std::vector<at::Tensor> parameters_;
  std::vector<OptionSchedules> schedules_;  // by group
  std::unique_ptr<torch::optim::Optimizer> optimizer_;
};

}  // namespace trainer
