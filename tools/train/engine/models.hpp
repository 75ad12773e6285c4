#pragma once

#include <functional>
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

/// The unit of parameters that FSDP gathers and frees together.
struct Layer {
  std::vector<at::Tensor> parameters;
  std::function<at::Tensor(const at::Tensor&)> apply;
};

/// A chain of layers.
class Model : public torch::nn::Module {
 public:
  /// Logits, with the classes along the last dimension.
  [[nodiscard]] at::Tensor forward(at::Tensor input) const;
  [[nodiscard]] const std::vector<Layer>& layers() const { return layers_; }

  /// The parameters that need a gradient, in the order of the state dict. A tied one is listed once.
  [[nodiscard]] std::vector<Parameter> trainable() const;

  /// Dropout draws from this, so that replicas on several threads do not race for random numbers.
  at::Generator generator = at::detail::createCPUGenerator();

 protected:
  void add_layer(Layer layer) { layers_.push_back(std::move(layer)); }

 private:
  std::vector<Layer> layers_;
};

/// Draws the initial weights from the global generator. Batch norm takes its statistics over `sync_group`, if
/// given.
[[nodiscard]] std::shared_ptr<Model> make_model(const ModelConfig& config, const Group* sync_group);

}  // namespace trainer
