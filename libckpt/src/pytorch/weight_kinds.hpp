// State dicts that are not simply a model's tensors.
#pragma once

#include <map>

#include "ckpt/value.hpp"

#include "pytorch/names.hpp"

namespace ckpt {

/// Throws ErrorKind::unsupported if an entry keeps its weights inside an object, as the ScriptObject of a
/// quantized LSTM does. `consequence` says what follows, such as "no weights digest can be computed".
void require_readable_weights(Value state_dict, std::string_view consequence);

/// Whether the keys are those of a LoRA or another adapter, with or without its base model. `from_pretrained`
/// would load such keys as a model in which no layer is trained.
[[nodiscard]] bool is_adapter(const Names& keys);

/// The entries of safetensors metadata without which a loader would read the tensors wrongly.
[[nodiscard]] Names entries_that_loaders_need(const std::map<std::string, std::string>& metadata);

/// Throws ErrorKind::unsupported if there are such entries, for an output that has no place for them.
void require_no_needed_metadata(const std::map<std::string, std::string>& metadata);

}  // namespace ckpt
