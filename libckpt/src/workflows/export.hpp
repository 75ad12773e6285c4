// From a run, or from an adapter and its base, to a folder that from_pretrained loads.
#pragma once

#include <optional>
#include <string>

#include "ckpt/save.hpp"
#include "ckpt/select.hpp"

#include "ops/completeness.hpp"
#include "ops/merge_lora.hpp"
#include "workflows/base_model.hpp"

namespace ckpt {

struct ExportOptions {
  std::optional<Location> base_model;
  /// The start of the model's keys, if it is not to be found by their names.
  std::optional<std::string> prefix;
  Selection selection;
  /// Folds an adapter into its base model, instead of writing it by itself.
  bool merge = false;
  double scale = 1;
  std::optional<Location> adapter_config;
  /// By default, it is that of the parameters in training.
  std::optional<DType> dtype;
  bool dequantize = false;
  std::optional<BlockSize> block_size;
  /// The options that the checkpoint was opened with.
  OpenOptions opening;
  SaveOptions save;
};

struct ExportReport {
  bool is_adapter = false;
  /// What was removed from the start of the keys, apart from wrappers.
  std::string prefix;
  std::optional<DType> dtype;
  Completeness completeness;
  MergeReport merged;
  Saved saved;
};

/// Adds its notes to the checkpoint, whose tree it uses up.
[[nodiscard]] ExportReport export_model(Checkpoint& checkpoint, const Location& output,
                                        const ExportOptions& options);

}  // namespace ckpt
