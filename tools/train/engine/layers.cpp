#include "engine/layers.hpp"

namespace trainer {
namespace {

constexpr double kBatchNormMomentum = 0.1;
constexpr double kBatchNormEpsilon = 1e-5;

}  // namespace

BatchNorm::BatchNorm(std::int64_t features, const Group* group)
    : group_(group),
      weight_(register_parameter("weight", at::ones({features}))),
      bias_(register_parameter("bias", at::zeros({features}))),
      running_mean_(register_buffer("running_mean", at::zeros({features}))),
      running_var_(register_buffer("running_var", at::ones({features}))),
      batches_(register_buffer("num_batches_tracked", at::zeros({}, at::kLong))) {}

at::Tensor BatchNorm::forward(const at::Tensor& input) {
  if (is_training()) batches_.add_(1);
  if (is_training() && group_ != nullptr && group_->size() > 1)
    return normalize_over_ranks(input.to(at::kFloat));
  if (is_training() && input.numel() == input.size(1)) {
    usage_error(
        "batch norm got a batch of one sample; choose a batch size that leaves each replica two or more");
  }
  return at::batch_norm(input, weight_, bias_, running_mean_, running_var_, is_training(), kBatchNormMomentum,
                        kBatchNormEpsilon, /*cudnn_enabled=*/false);
}

// Training batches have the same size on all ranks, so the mean of the ranks' means is the global mean.
at::Tensor BatchNorm::normalize_over_ranks(const at::Tensor& input) {
  std::vector<std::int64_t> others = {0};
  for (std::int64_t dim = 2; dim < input.dim(); ++dim) others.push_back(dim);
  const at::Tensor mean = group_->differentiable_mean(input.mean(others, /*keepdim=*/true));
  const at::Tensor centred = input - mean;
  const at::Tensor variance = group_->differentiable_mean(centred.square().mean(others, /*keepdim=*/true));

  const std::int64_t count = input.numel() / input.size(1) * group_->size();
  running_mean_.lerp_(mean.detach().flatten(), kBatchNormMomentum);
  running_var_.lerp_(variance.detach().flatten() * count / (count - 1), kBatchNormMomentum);
  return (centred * (variance + kBatchNormEpsilon).rsqrt() * weight_.view_as(mean)) + bias_.view_as(mean);
}

at::Tensor Dropout::forward(const at::Tensor& input) {
  return is_training() ? input * at::empty_like(input).bernoulli_(kept_, generator_).div_(kept_) : input;
}

at::Tensor TiedLinear::forward(const at::Tensor& input) {
  return at::linear(input, weight_);
}

}  // namespace trainer
