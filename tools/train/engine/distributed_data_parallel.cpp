#include <algorithm>
#include <ranges>

#include <torch/csrc/distributed/c10d/reducer.hpp>

#include "engine/parallel.hpp"

namespace trainer {
namespace {

constexpr double kBytesPerMegabyte = 1024 * 1024;

class DistributedDataParallel final : public Parallel {
 public:
  DistributedDataParallel(std::shared_ptr<Model> wrapped, const DistributedConfig& config, const Group& group)
      : Parallel(std::move(wrapped)),
        config_(config),
        group_(&group),
        parameters_(model().trainable()),
        buffers_(model().buffers()) {
    // Gradients arrive roughly in reverse parameter order. Python rebuilds its buckets after the first step.
    // We keep ours, because their layout decides the order of summation, and a resumed run must round the
    // same way.
    std::vector<at::Tensor> reversed;
    for (const Parameter& parameter : std::views::reverse(parameters_)) reversed.push_back(parameter.tensor);
    const auto cap = static_cast<std::int64_t>(config.bucket_cap_mb * kBytesPerMegabyte);
    const std::int64_t first_cap = std::min<std::int64_t>(c10d::kDefaultFirstBucketBytes, cap);
    auto buckets = std::get<0>(c10d::compute_bucket_assignment_by_size(
        reversed, {static_cast<std::size_t>(first_cap), static_cast<std::size_t>(cap)}));
    reducer_ = std::make_unique<c10d::Reducer>(
        reversed, std::move(buckets), group.process_group(), std::vector<bool>(), cap,
        config.find_unused_parameters,
        /*gradient_as_bucket_view=*/true, std::unordered_map<std::size_t, std::string>(), first_cap,
        /*skip_all_reduce_unused_params=*/false, /*use_python_reducer=*/false, std::vector<std::int64_t>());
    // The reducer has moved restored gradients into its buckets, where scaling would round them differently.
    for (const at::Tensor& parameter : reversed) {
      if (parameter.grad().defined()) parameter.mutable_grad() = parameter.grad().clone();
    }
    if (config.fp16_grad_compress)
      reducer_->register_builtin_comm_hook(c10d::BuiltinCommHookType::FP16_COMPRESS);
  }

  Values forward(const Values& inputs, bool completes_step) override {
    if (completes_step) reducer_->prepare_for_forward();
    if (config_.broadcast_buffers == BufferBroadcast::forward_pass) group_->broadcast(buffers_);
    Values outputs = model().forward(inputs);
    // The last output is the one that the loss comes from.
    if (completes_step)
      reducer_->prepare_for_backward(config_.find_unused_parameters ? std::vector{outputs.back().toTensor()}
                                                                    : std::vector<at::Tensor>());
    return outputs;
  }

  void backward(const at::Tensor& loss) override {
    loss.backward();
    if (config_.find_unused_parameters) return;
    // The reducer would wait for the missing gradient, and leave the other gradients unreduced.
    for (const Parameter& parameter : parameters_) {
      if (!parameter.tensor.grad().defined())
        usage_error("\"{}\" got no gradient; set \"distributed.find_unused_parameters\"", parameter.name);
    }
  }

 private:
  DistributedConfig config_;
  const Group* group_;
  std::vector<Parameter> parameters_;
  std::vector<at::Tensor> buffers_;
  std::unique_ptr<c10d::Reducer> reducer_;
};

}  // namespace

std::unique_ptr<Parallel> distributed_data_parallel(std::shared_ptr<Model> model,
                                                    const DistributedConfig& config, const Group& group) {
  if (group.size() == 1) return std::make_unique<Parallel>(std::move(model));
  return std::make_unique<DistributedDataParallel>(std::move(model), config, group);
}

}  // namespace trainer
