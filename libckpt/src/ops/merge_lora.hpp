#pragma once

#include <optional>

#include "ops/hub_model.hpp"
#include "ops/lora_config.hpp"

namespace ckpt {

struct MergeOptions {
  /// Multiplies the adapter's alpha.
  double scale = 1;
  /// By default, each merged weight keeps its dtype.
  std::optional<DType> dtype;
};

struct MergeReport {
  std::size_t layers = 0;
  /// The weights that the adapter holds whole.
  Names replaced;
};

/// Folds the content of adapter_model.safetensors into a model that has its saved names. The sums are taken
/// when they are read. Call settle_ties() afterwards.
MergeReport merge_lora(HubModel& model, const TensorMap& adapter, const LoraConfig& config,
                       const MergeOptions& options = {});

}  // namespace ckpt
