// Loads checkpoints into LibTorch's tensors, modules and optimizers, and saves them for Python.
// Link ckpt::torch.
//
// Threads may share a const Checkpoint and its Tensors. No other thread may use a module, an optimizer or a
// Tree while one of these functions changes it.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>

#include "ckpt/checkpoint.hpp"
#include "ckpt/sharding.hpp"

namespace ckpt::torch {

/// Reads a tensor into CPU memory, and verifies its stored CRC. Throws ErrorKind::corrupt if the CRC is
/// wrong, and ErrorKind::unsupported for a meta tensor or a quantized or packed dtype.
[[nodiscard]] at::Tensor to_torch(const Tensor& tensor);

/// Reads only some rows of a tensor. A CRC covers the whole storage, so call Tensor::verify() or
/// verify_together() afterwards. Throws as rows_of() does, and ErrorKind::unsupported as to_torch() does.
[[nodiscard]] at::Tensor read_rows(const Tensor& tensor, Rows rows);

/// Returns a Tensor that shares the memory of `tensor`, which must not change until it has been saved. A
/// tensor that is not contiguous or not on the CPU is copied instead. Throws ErrorKind::unsupported for a
/// sparse tensor or a quantized or packed dtype.
[[nodiscard]] Tensor from_torch(const at::Tensor& tensor);

struct NamedTorchTensor {
  std::string name;
  at::Tensor tensor;
};

/// Returns the module's parameters and buffers, with the names and in the order of Python's state_dict().
[[nodiscard]] std::vector<NamedTorchTensor> named_weights(const ::torch::nn::Module& module);

/// A callback with which a rank loads only its own shard. `saved` is the full saved tensor of a parameter, a
/// buffer or an optimizer moment, and `own` is the module's parameter or buffer that it belongs to. The
/// callback returns the part to load. For a moment, it may return an undefined tensor to leave the parameter
/// without optimizer state.
using ReadShard = std::function<at::Tensor(const Tensor& saved, const at::Tensor& own)>;

struct LoadOptions {
  /// Makes a missing, unexpected or resized key an error.
  bool strict = true;
  /// Loads the EMA (averaged) weights instead of the model's.
  bool averaged = false;
  /// If this is set, the caller must verify the tensors, and a failed load may have changed the module.
  ReadShard read_shard;
};

struct LoadReport {
  std::vector<std::string> missing;     ///< The module's names that the checkpoint lacks.
  std::vector<std::string> unexpected;  ///< The checkpoint's keys that the module lacks.
  std::vector<std::string> resized;     ///< The keys that were skipped, because the module has another shape.
};

/// Copies the checkpoint's model weights into a module. Wrappers such as `module.` are ignored when keys
/// are matched.
///
/// Throws as choose_weights() and to_torch() do, and with `strict`, ErrorKind::bad_request if a key is
/// missing, unexpected or resized. Keys, shapes and CRCs are checked before the module is changed, unless
/// `read_shard` is set.
LoadReport load_weights(::torch::nn::Module& module, const Checkpoint& checkpoint,
                        const LoadOptions& options = {});

/// Restores the state and the hyperparameters of an SGD, Adam, AdamW or RMSprop optimizer over the parameters
/// of `module`. Saved state is matched to parameters by name if it has names, and otherwise by position, as
/// in Python.
///
/// Throws ErrorKind::unsupported for another kind of optimizer. Throws ErrorKind::bad_request unless the
/// checkpoint has exactly one optimizer state, of the same kind and with the same groups and shapes. If it
/// throws, the optimizer is unchanged.
void load_optimizer(::torch::optim::Optimizer& optimizer, const ::torch::nn::Module& module,
                    const Checkpoint& checkpoint, const ReadShard& read_shard = {});

/// Returns what `module.state_dict()` returns in Python, including `_metadata` and tied weights. The tensors
/// come from from_torch(), so they share the module's memory, and the call throws as from_torch() does.
[[nodiscard]] Value state_dict(Tree& tree, const ::torch::nn::Module& module);

/// Returns what `optimizer.state_dict()` returns in Python. The tensors share the optimizer's memory. Throws
/// ErrorKind::unsupported unless the optimizer is SGD, Adam, AdamW or RMSprop.
[[nodiscard]] Value state_dict(Tree& tree, const ::torch::optim::Optimizer& optimizer);

}  // namespace ckpt::torch
