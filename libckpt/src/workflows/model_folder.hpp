// Writes the folder that from_pretrained loads.
#pragma once

#include <map>
#include <string>

#include "ckpt/save.hpp"

#include "ops/hub_model.hpp"
#include "workflows/companions.hpp"
#include "workflows/target.hpp"

namespace ckpt {

struct ModelFolder {
  TensorMap weights;
  std::map<std::string, std::string> metadata;
  /// "model", or the name that diffusers or PEFT looks for.
  std::string stem;
  bool may_be_sharded = true;
  /// The files beside the weights.
  std::map<std::string, SourcePtr> others;
};

/// The model with its companions, among which its own config takes the place of theirs.
[[nodiscard]] ModelFolder folder_for_model(const HubModel& model, const Companions& companions);
[[nodiscard]] ModelFolder folder_for_adapter(TensorMap adapter, std::string config,
                                             const Companions& companions);

/// With `overwrite`, an older model goes with all of its companions. A run or one of its steps is never
/// replaced.
Saved write_model_folder(const ModelFolder& folder, const Location& location, Inputs inputs,
                         const SaveOptions& options);

}  // namespace ckpt
