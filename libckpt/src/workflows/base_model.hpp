#pragma once

#include "ckpt/dequantize.hpp"
#include "ckpt/location.hpp"
#include "ckpt/open_options.hpp"

#include "formats/folder.hpp"
#include "ops/hub_model.hpp"

namespace ckpt {

/// A pretrained model, which may be only a config and a tokenizer.
struct BaseModel {
  Location location;
  Folder folder;
  /// Its root is None if the folder has no weights.
  Checkpoint checkpoint;
  /// With its saved names.
  HubModel model;
};

/// Opens a folder, the folder of a config.json, or a name such as "org/model" or "org/model@revision" in the
/// local cache of the Hub.
[[nodiscard]] BaseModel open_base_model(const Location& given, const OpenOptions& options,
                                        const std::optional<DequantizeOptions>& dequantizing);

/// The weights of a checkpoint's one model, without their wrappers.
[[nodiscard]] TensorMap tensor_map_of(const Checkpoint& checkpoint);

}  // namespace ckpt
