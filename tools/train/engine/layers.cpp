#include "engine/layers.hpp"

namespace trainer {

BatchNorm::BatchNorm(std::int64_t features, Normalizer& normalizer)
    : normalizer_(&normalizer),
      layer_{.weight = register_parameter("weight", at::ones({features})),
             .bias = register_parameter("bias", at::zeros({features})),
             .running_mean = register_buffer("running_mean", at::zeros({features})),
             .running_var = register_buffer("running_var", at::ones({features}))},
      batches_(register_buffer("num_batches_tracked", at::zeros({}, at::kLong))) {}

at::Tensor BatchNorm::forward(const at::Tensor& input) {
  if (is_training()) batches_.add_(1);
  return normalizer_->normalize(input, layer_, is_training());
}

at::Tensor Dropout::forward(const at::Tensor& input) {
  return is_training() ? input * at::empty_like(input).bernoulli_(kept_, generator_).div_(kept_) : input;
}

at::Tensor TiedLinear::forward(const at::Tensor& input) {
  return at::linear(input, weight_);
}

}  // namespace trainer
