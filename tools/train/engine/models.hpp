#pragma once

#include <memory>

#include <ATen/CPUGeneratorImpl.h>
#include <torch/nn/module.h>

#include "engine/group.hpp"

namespace trainer {

struct Parameter {
  std::string name;
  at::Tensor tensor;
  bool is_batch_norm = false;
};

class Model : public torch::nn::Module {
 public:
  /// Logits, with the classes along the last dimension.
  virtual at::Tensor forward(const at::Tensor& input) = 0;

  /// The parameters that need a gradient, in the order of the state dict. A tied one is listed once.
  [[nodiscard]] std::vector<Parameter> trainable() const;

  /// Dropout draws from this, so that replicas on several threads do not race for random numbers.
  at::Generator generator = at::detail::createCPUGenerator();
};

/// Draws the initial weights from the global generator. Batch norm takes its statistics over `sync_group`, if
/// given.
[[nodiscard]] std::shared_ptr<Model> make_model(const ModelConfig& config, const Group* sync_group);

}  // namespace trainer
