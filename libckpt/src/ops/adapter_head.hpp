#pragma once

#include "ops/hub_model.hpp"
#include "ops/lora_config.hpp"

namespace ckpt {

/// Puts the weights that an adapter holds whole into the model, and makes the config describe a grown
/// vocabulary or a new head.
void apply_replacements(HubModel& model, const TensorMap& replacements, const LoraConfig& config);

/// Whether the weight is in one of the adapter's `modules_to_save`, and so is a copy that was trained by
/// itself.
[[nodiscard]] bool is_saved_whole(const std::string& name, const LoraConfig& config);

}  // namespace ckpt
