// The names that PEFT gives to a model's weights and to its adapter's.
#pragma once

#include "architectures/model_config.hpp"
#include "architectures/tensor_map.hpp"

namespace ckpt {

constexpr std::string_view kPeftWrapper = "base_model.model.";

[[nodiscard]] bool has_peft_names(const Names& names);

struct PeftParts {
  /// The frozen model under its own names. A run may have left it out.
  TensorMap base;
  /// As adapter_model.safetensors holds it.
  TensorMap adapter;
};

/// Takes apart the state dict of a model in training, whose keys have the adapter's name in them. `bias` is
/// the adapter's setting of that name. The content of an adapter's own file is returned as it is.
[[nodiscard]] PeftParts split_peft_model(const TensorMap& weights, std::string_view bias);

/// An adapter_config.json from verl's lora_train_meta.json, which leaves the targets to the keys.
[[nodiscard]] std::string adapter_config_from_verl(std::string meta, const TensorMap& weights,
                                                   const std::string& base_model);

/// Throws if a sample shows that the run has also trained weights that its adapter does not hold.
void require_frozen(const PeftParts& parts, const TensorMap& pretrained);

}  // namespace ckpt
