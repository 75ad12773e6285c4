#include "engine/batch_norm.hpp"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

namespace trainer {

at::Tensor Normalizer::normalize(const at::Tensor& input, BatchNormLayer layer, bool is_training) {
  if (is_training && counts_ && layer.running_mean.defined()) {
    const std::int64_t batches = ++(*counts_)[layer.running_mean.unsafeGetTensorImpl()];
    if (batches == 1) {
      layer.running_mean.zero_();
      layer.running_var.fill_(1);
    }
    layer.momentum = 1.0 / static_cast<double>(batches);
  }
  // A layer without running statistics also uses the batch's to evaluate, when the ranks do not run in step.
  const bool is_in_step = layer.running_mean.defined() || at::GradMode::is_enabled();
  if (is_training && is_in_step && sync_.group_size > 1) return normalize_over_ranks(input, layer);
  if (is_training && input.numel() == input.size(1))
    usage_error(
        "batch norm got a batch of one sample; choose a batch size that leaves each replica two or more");
  return at::batch_norm(input, layer.weight, layer.bias, layer.running_mean, layer.running_var, is_training,
                        layer.momentum, layer.epsilon, /*cudnn_enabled=*/false);
}

// Training batches have the same size on all ranks, so the mean of the ranks' means is the global mean.
at::Tensor Normalizer::normalize_over_ranks(const at::Tensor& input, const BatchNormLayer& layer) const {
  std::vector<std::int64_t> others = {0};
  for (std::int64_t dim = 2; dim < input.dim(); ++dim) others.push_back(dim);
  const auto mean_of = [&](const at::Tensor& values) {
    return sync_.group->differentiable_mean(values.mean(others, /*keepdim=*/true), sync_.group_size);
  };
  const at::Tensor precise = input.to(at::promote_types(input.scalar_type(), at::kFloat));
  const at::Tensor mean = mean_of(precise);
  const at::Tensor centred = precise - mean;
  const at::Tensor variance = mean_of(centred.square());

  if (layer.running_mean.defined()) {
    const std::int64_t count = input.numel() / input.size(1) * sync_.group_size;
    layer.running_mean.lerp_(mean.detach().flatten().type_as(layer.running_mean), layer.momentum);
    layer.running_var.lerp_((variance.detach().flatten() * count / (count - 1)).type_as(layer.running_var),
                            layer.momentum);
  }
  at::Tensor output = centred * (variance + layer.epsilon).rsqrt();
  if (layer.weight.defined()) output = output * layer.weight.view_as(mean);
  if (layer.bias.defined()) output = output + layer.bias.view_as(mean);
  return layer.weight.defined() ? output.type_as(layer.weight) : output.type_as(input);
}

}  // namespace trainer
