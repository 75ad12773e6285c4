// The layers in which we differ from LibTorch's own.
#pragma once

#include <torch/nn/module.h>

#include "engine/group.hpp"

namespace trainer {

/// BatchNorm1d and BatchNorm2d, and SyncBatchNorm if it has a group.
class BatchNorm : public torch::nn::Module {
 public:
  BatchNorm(std::int64_t features, const Group* group);

  at::Tensor forward(const at::Tensor& input);

 private:
  at::Tensor normalize_over_ranks(const at::Tensor& input);

  const Group* group_;
  at::Tensor weight_;
  at::Tensor bias_;
  at::Tensor running_mean_;
  at::Tensor running_var_;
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
