#pragma once

#include <functional>
#include <memory>

#include <ATen/CPUGeneratorImpl.h>
#include <torch/nn/module.h>

#include "engine/batch_norm.hpp"

namespace trainer {

struct Parameter {
  std::string name;
  at::Tensor tensor;
  bool is_batch_norm = false;
};

/// What flows into a layer or out of it: tensors, and in an exported graph also sizes.
using Values = std::vector<c10::IValue>;

/// The unit of parameters that FSDP gathers and frees together.
struct Layer {
  std::vector<at::Tensor> parameters;
  std::function<Values(const Values&)> apply;
};

/// A chain of layers.
class Model : public torch::nn::Module {
 public:
  explicit Model(BatchNormSync sync) : normalizer(sync) {}

  /// Takes a tensor for each Feed. Returns the prediction, such as logits. A model with its own loss returns
  /// three values: the prediction or None, the loss's targets or None, and the loss.
  [[nodiscard]] Values forward(Values inputs) const;
  [[nodiscard]] const std::vector<Layer>& layers() const { return layers_; }

  /// The parameters that need a gradient, in the order of the state dict. A tied one is listed once.
  [[nodiscard]] std::vector<Parameter> trainable() const;

  /// Dropout draws from this, so that replicas on several threads do not race for random numbers.
  at::Generator generator = at::detail::createCPUGenerator();
  Normalizer normalizer;

 protected:
  void add_layer(Layer layer) { layers_.push_back(std::move(layer)); }

 private:
  std::vector<Layer> layers_;
};

/// A built-in model draws its initial weights from the global generator. An exported one has those of its
/// archive.
[[nodiscard]] std::shared_ptr<Model> make_model(const ModelConfig& config, BatchNormSync sync = {});

}  // namespace trainer
