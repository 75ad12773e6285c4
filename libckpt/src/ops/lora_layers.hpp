// Sorts the tensors of a PEFT adapter by the layers that they change.
#pragma once

#include <map>
#include <optional>

#include "architectures/tensor_map.hpp"
#include "ops/lora_config.hpp"

namespace ckpt {

struct LoraLayer {
  std::optional<Tensor> a;
  std::optional<Tensor> b;
  std::optional<Tensor> magnitudes;  ///< Of DoRA.
  std::optional<Tensor> bias;        ///< Of B.
  bool is_embedding = false;
};

struct LoraAdapter {
  /// By module. Each has its A and its B.
  std::map<std::string, LoraLayer> layers;
  /// The weights that the adapter holds whole, under their names in the model.
  TensorMap replacements;
};

/// Takes the content of adapter_model.safetensors. Throws for a tensor that has no place, or that contradicts
/// the config.
[[nodiscard]] LoraAdapter sort_lora_tensors(const TensorMap& tensors, const LoraConfig& config);

}  // namespace ckpt
