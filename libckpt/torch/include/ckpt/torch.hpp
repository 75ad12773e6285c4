// Checkpoints to and from LibTorch's tensors, modules and optimizers. Link ckpt::torch.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>

#include "ckpt/checkpoint.hpp"
#include "ckpt/sharding.hpp"

namespace ckpt::torch {

/// Reads a tensor into memory, and verifies its stored CRC.
[[nodiscard]] at::Tensor to_torch(const Tensor& tensor);

/// Reads only those rows, and so cannot verify them: call Tensor::verify() or verify_together() afterwards.
[[nodiscard]] at::Tensor read_rows(const Tensor& tensor, Rows rows);

/// Refers to the tensor's memory, which must not change until it has been saved. One that is not contiguous
/// or not on the CPU is copied.
[[nodiscard]] Tensor from_torch(const at::Tensor& tensor);

struct NamedTorchTensor {
  std::string name;
  at::Tensor tensor;
};

/// Parameters and buffers under the names and in the order of Python's state_dict().
[[nodiscard]] std::vector<NamedTorchTensor> named_weights(const ::torch::nn::Module& module);

/// For a rank that holds a shard. Gets what was saved for a parameter, a buffer or a parameter's moment, and
/// that parameter or buffer; returns the part to load. An undefined tensor leaves a parameter without
/// optimizer state.
using ReadShard = std::function<at::Tensor(const Tensor& saved, const at::Tensor& own)>;

struct LoadOptions {
  /// Makes a missing or an unexpected key an error.
  bool strict = true;
  /// Takes the averaged copy of the weights.
  bool averaged = false;
  /// With this, verifying is up to the caller, and a load that fails may have changed the module.
  ReadShard read_shard;
};

struct LoadReport {
  std::vector<std::string> missing;     ///< The module's names that the checkpoint lacks.
  std::vector<std::string> unexpected;  ///< The checkpoint's keys that the module lacks.
};

/// Copies the checkpoint's model into a module, seeing through wrappers such as `module.`.
/// Throws Error for a tensor of another shape or with a wrong CRC, and has then changed nothing.
LoadReport load_weights(::torch::nn::Module& module, const Checkpoint& checkpoint,
                        const LoadOptions& options = {});

/// Restores the state and the hyperparameters of an SGD, Adam, AdamW or RMSprop over `module`'s parameters.
/// State that has names is paired by name, whatever its order; other state by position, as in Python.
///
/// Throws Error unless the checkpoint has one optimizer, of that kind and with those groups and shapes, and
/// has then changed nothing.
void load_optimizer(::torch::optim::Optimizer& optimizer, const ::torch::nn::Module& module,
                    const Checkpoint& checkpoint, const ReadShard& read_shard = {});

/// What Python's `module.state_dict()` gives, with `_metadata` and ties. Its tensors are from_torch().
[[nodiscard]] Value state_dict(Tree& tree, const ::torch::nn::Module& module);

/// What Python's `optimizer.state_dict()` gives, for the same four kinds.
[[nodiscard]] Value state_dict(Tree& tree, const ::torch::optim::Optimizer& optimizer);

}  // namespace ckpt::torch
