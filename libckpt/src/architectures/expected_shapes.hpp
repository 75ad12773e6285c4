#pragma once

#include <map>
#include <string>

#include "architectures/model_config.hpp"

namespace ckpt {

/// A size is -1 where the config does not give it.
using ShapeMap = std::map<std::string, Shape, std::less<>>;

/// The tensors of the model that a config describes, by its family's table. A head other than that of a
/// language model is not listed. Empty if the table does not know them.
[[nodiscard]] ShapeMap expected_shapes(const ModelConfig& config);

/// Whether the config describes a model without a head, whose names lack the family's backbone.
[[nodiscard]] bool is_bare_model(const ModelConfig& config);
/// Whether it describes a model with the head of a causal language model, or does not say.
[[nodiscard]] bool is_language_model(const ModelConfig& config);

}  // namespace ckpt
