#include "engine/updater.hpp"

#include <torch/nn/utils/clip_grad.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/sgd.h>

#include "tensor/partition.hpp"

namespace trainer {
namespace {

namespace optim = torch::optim;

std::unique_ptr<optim::Optimizer> make_optimizer(const OptimizerConfig& config,
                                                 const std::vector<optim::OptimizerParamGroup>& groups) {
  const std::tuple betas(config.betas[0], config.betas[1]);
  if (config.name == "adam")
    return std::make_unique<optim::Adam>(groups, optim::AdamOptions().betas(betas).amsgrad(config.amsgrad));
  if (config.name == "adamw")
    return std::make_unique<optim::AdamW>(groups, optim::AdamWOptions().betas(betas).amsgrad(config.amsgrad));
  if (config.name == "rmsprop")
    return std::make_unique<optim::RMSprop>(groups, optim::RMSpropOptions().centered(config.centered));
  return std::make_unique<optim::SGD>(
      groups, optim::SGDOptions(0).momentum(config.options.at("momentum").at(0)).nesterov(config.nesterov));
}

template <typename Options>
void set_if_of_kind(optim::OptimizerOptions& any, const std::string& name, double value) {
  auto* options = dynamic_cast<Options*>(&any);
  if (options == nullptr) return;
  if (name == "lr") options->lr(value);
  if (name == "weight_decay") options->weight_decay(value);
  if constexpr (requires { options->momentum(); }) {
    if (name == "momentum") options->momentum(value);
  }
  if constexpr (requires { options->eps(); }) {
    if (name == "eps") options->eps(value);
  }
  if constexpr (requires { options->alpha(); }) {
    if (name == "alpha") options->alpha(value);
  }
}

void set_option(optim::OptimizerOptions& options, const std::string& name, double value) {
  set_if_of_kind<optim::SGDOptions>(options, name, value);
  set_if_of_kind<optim::AdamOptions>(options, name, value);
  set_if_of_kind<optim::AdamWOptions>(options, name, value);
  set_if_of_kind<optim::RMSpropOptions>(options, name, value);
}

void scale_by_larc(const at::Tensor& weight, const at::Tensor& norms, const LarcConfig& larc, double rate,
                   double decay) {
  const auto weight_norm = norms[0].item<double>();
  const auto gradient_norm = norms[1].item<double>();
  if (weight_norm == 0 || gradient_norm == 0) return;
  double ratio = larc.trust_coefficient * weight_norm / (gradient_norm + (decay * weight_norm) + larc.eps);
  if (larc.clip) ratio = std::min(ratio / rate, 1.0);
  weight.grad().add_(weight, decay).mul_(ratio);
}

}  // namespace

Updater::Updater(const Request& request, OptimizerPlan plan, const std::vector<Parameter>& parameters,
                 const Group& group)
    : config_(std::move(plan.config)),
      clip_grad_norm_(request.config.clip_grad_norm),
      group_(&group),
      sums_norms_(request.strategy == Strategy::fsdp && request.fault != Fault::norms_not_summed) {
  std::ranges::transform(parameters, std::back_inserter(parameters_), &Parameter::tensor);
  std::vector<optim::OptimizerParamGroup> groups;
  for (ParameterGroup& made : plan.groups) {
    groups.emplace_back(std::move(made.parameters));
    schedules_.push_back(std::move(made.options));
    names_.push_back(std::move(made.names));
  }
  optimizer_ = make_optimizer(config_, groups);
  if (request.strategy == Strategy::zero) assign_to_ranks();
  for (const Interval interval : {Interval::never, Interval::epoch, Interval::step}) refresh(interval, 0);
}

ckpt::PartitionOrder Updater::partition_order() const {
  return config_.is_zero ? ckpt::PartitionOrder::as_given : ckpt::PartitionOrder::largest_first;
}

void Updater::assign_to_ranks() {
  const std::vector<optim::OptimizerParamGroup>& groups = optimizer_->param_groups();
  std::vector<std::vector<std::int64_t>> sizes;
  for (const optim::OptimizerParamGroup& group : groups) {
    sizes.emplace_back();
    for (const at::Tensor& parameter : group.params()) sizes.back().push_back(parameter.numel());
  }
  for (std::int64_t rank = 0; const ckpt::RankPartition& partition :
                              ckpt::partition_parameters(sizes, group_->size(), partition_order())) {
    for (std::size_t group = 0; group < groups.size(); ++group) {
      for (const std::size_t position : partition[group])
        owners_.emplace_back(groups[group].params()[position], rank);
    }
    ++rank;
  }
  for (const auto& [parameter, owner] : owners_) {
    if (owner != group_->rank()) of_other_ranks_.insert(parameter.unsafeGetTensorImpl());
  }
}

bool Updater::owns(const at::Tensor& parameter) const {
  return !of_other_ranks_.contains(parameter.unsafeGetTensorImpl());
}

double Updater::learning_rate() const {
  return optimizer_->param_groups().front().options().get_lr();
}

bool Updater::is_scheduled(std::size_t group, const std::string& option) const {
  const auto found = schedules_[group].find(option);
  return found != schedules_[group].end() && found->second.interval != Interval::never;
}

void Updater::refresh(Interval interval, double where) {
  for (std::size_t group = 0; group < schedules_.size(); ++group) {
    for (const auto& [name, schedule] : schedules_[group]) {
      if (schedule.interval == interval)
        set_option(optimizer_->param_groups()[group].options(), name, schedule.at(where));
    }
  }
}

void Updater::step(double where, std::int64_t batches) {
  const at::NoGradGuard no_grad;
  for (const at::Tensor& parameter : parameters_) {
    if (batches > 1 && parameter.grad().defined()) parameter.grad().div_(batches);
  }
  if (clip_grad_norm_) clip(*clip_grad_norm_);
  for (const at::Tensor& parameter : parameters_) {
    if (!owns(parameter)) parameter.mutable_grad().reset();  // so the optimizer skips it
  }
  refresh(Interval::step, where);
  if (const std::optional<LarcConfig>& larc = config_.larc) {
    step_with_larc(*larc);
  } else {
    optimizer_->step();
  }
  group_->broadcast(owners_);
  // Not zero_grad(), which refuses gradients that are views of DDP's buckets.
  for (const at::Tensor& parameter : parameters_) parameter.mutable_grad().reset();
}

at::Tensor Updater::norms_of(const std::vector<at::Tensor>& tensors) const {
  std::vector<at::Tensor> each;
  for (const at::Tensor& tensor : tensors) each.push_back(tensor.norm());
  at::Tensor norms = at::stack(each).to(at::kDouble);
  if (!sums_norms_) return norms;
  group_->sum(norms.square_());
  return norms.sqrt_();
}

void Updater::clip(double most) const {
  if (!sums_norms_) {
    torch::nn::utils::clip_grad_norm_(parameters_, most);
    return;
  }
  std::vector<at::Tensor> gradients;
  for (const at::Tensor& parameter : parameters_) {
    if (parameter.grad().defined()) gradients.push_back(parameter.grad());
  }
  if (gradients.empty()) return;
  constexpr double kEpsilon = 1e-6;  // the same as in clip_grad_norm_
  const double scale = std::min(most / (norms_of(gradients).norm().item<double>() + kEpsilon), 1.0);
  for (const at::Tensor& gradient : gradients) gradient.mul_(scale);
}

// LARC applies the decay itself, so SGD must not.
void Updater::step_with_larc(const LarcConfig& larc) {
  std::vector<std::pair<double*, double>> decays;
  for (optim::OptimizerParamGroup& group : optimizer_->param_groups()) {
    auto& options = dynamic_cast<optim::SGDOptions&>(group.options());
    for (const at::Tensor& weight : group.params()) {
      if (weight.grad().defined())
        scale_by_larc(weight, norms_of({weight, weight.grad()}), larc, options.lr(), options.weight_decay());
    }
    decays.emplace_back(&options.weight_decay(), std::exchange(options.weight_decay(), 0));
  }
  optimizer_->step();
  for (const auto& [place, decay] : decays) *place = decay;
}

}  // namespace trainer
