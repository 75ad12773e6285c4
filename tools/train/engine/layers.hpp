// The layers in which we differ from LibTorch's own.
#pragma once

#include <torch/nn/module.h>

#include "engine/batch_norm.hpp"

namespace trainer {

/// BatchNorm1d and BatchNorm2d, or SyncBatchNorm if the normalizer spans several ranks.
class BatchNorm : public torch::nn::Module {
 public:
  BatchNorm(std::int64_t features, Normalizer& normalizer);
  at::Tensor forward(const at::Tensor& input);

 private:
  Normalizer* normalizer_;
  BatchNormLayer layer_;
  at::Tensor batches_;
};

class Dropout : public torch::nn::Module {
 public:
  Dropout(double probability, at::Generator generator)
      : kept_(1 - probability), generator_(std::move(generator)) {}

  at::Tensor forward(const at::Tensor& input);

 private:
  double kept_;
  at::Generator generator_;
};

/// A linear layer without a bias, whose weight is another module's.
class TiedLinear : public torch::nn::Module {
 public:
  explicit TiedLinear(const at::Tensor& weight) : weight_(register_parameter("weight", weight)) {}

  at::Tensor forward(const at::Tensor& input);

 private:
  at::Tensor weight_;
};

}  // namespace trainer
