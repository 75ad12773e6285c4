// What is known of transformers' model families. A new family is a row in families.cpp.
#pragma once

#include "architectures/name_rules.hpp"

namespace ckpt {

/// A tensor as save_pretrained writes it. In its name, `#` stands for the layer and `%` for the expert.
struct ExpectedTensor {
  std::string_view name;
  /// One letter for each axis; see expected_shapes.cpp.
  std::string_view shape;
  /// A key of the config without which the model has no such tensor.
  std::string_view condition;
};

using ExpectedTensors = std::span<const ExpectedTensor>;

struct ModelFamily {
  std::string_view model_type;
  /// Together, all tensors of the causal language model. Empty if they are not listed.
  std::array<ExpectedTensors, 4> tensors;
  /// From the names of a model in memory to those that save_pretrained writes.
  NameRules saved_names;
  /// What the names of the model without a head start with, inside a model that has one.
  std::string_view backbone = "model.";
  /// The default of `tie_word_embeddings`.
  bool is_tied = false;
  /// The pattern of the weights that are stored as [inputs, outputs]: Conv1D layers, or fused experts.
  std::string_view transposed_weights;
  /// The output layer of the causal language model, as it is named in memory.
  std::string_view head = "lm_head.weight";
  /// A weight before the last layer of the model for sequence classification, if that has one.
  std::string_view pooling;
};

/// Null for a family without a table.
[[nodiscard]] const ModelFamily* family_of(std::string_view model_type);

/// Old names that transformers still loads, and the buffers that it no longer saves.
[[nodiscard]] NameRules outdated_names();

}  // namespace ckpt
