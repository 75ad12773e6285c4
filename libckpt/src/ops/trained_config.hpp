// Makes the config of an exported model say what the training framework's own arguments say.
#pragma once

#include <optional>

#include "architectures/trained_model.hpp"
#include "ops/hub_model.hpp"

namespace ckpt {

/// The model that Megatron's `args` or Meta's params.json describe, if the weights have that framework's
/// names.
[[nodiscard]] std::optional<TrainedModel> trained_model(const TensorMap& weights, Value arguments);

/// Writes a config if the model has none. Otherwise it requires the same sizes, and takes over the settings
/// that only the run can know. Notes each assumption and each change.
void describe_in_config(const TrainedModel& trained, HubModel& model);

/// For weights that have transformers' names by now. It cuts the vocabulary's padding, and adds to the config
/// what only the tensors show.
void fit_to_weights(const TrainedModel& trained, HubModel& model);

}  // namespace ckpt
