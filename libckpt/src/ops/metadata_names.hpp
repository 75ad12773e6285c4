// Some safetensors metadata names tensors: torchao's `tensor_names` with an entry for each, the layers of
// `_quantization_metadata`, and the aliases of tied weights that `safetensors.torch.save_model` records.
#pragma once

#include <map>

#include "ops/renaming.hpp"

namespace ckpt {

using Metadata = std::map<std::string, std::string>;

/// The metadata after `rule` has renamed `keys`. Throws if a quantized weight and the tensors that store it
/// would be renamed differently.
[[nodiscard]] Metadata renamed_metadata(const Metadata& metadata, const Names& keys, const Rule& rule);

/// The metadata without torchao's entries for tensors that are no longer among `keys`.
[[nodiscard]] Metadata metadata_for_remaining(const Metadata& metadata, const Names& keys);

}  // namespace ckpt
