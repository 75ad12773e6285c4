// The params.json of Meta's Llama code, and of Mistral's, which grew out of it.
#pragma once

#include "architectures/saved_arguments.hpp"
#include "architectures/trained_model.hpp"

namespace ckpt {

constexpr const char* kMetaParamsFile = "params.json";

/// All zero if the file does not give them.
[[nodiscard]] Heads meta_heads(const SavedArguments& params);

/// Throws, naming the setting, if the file has one that is not known.
[[nodiscard]] TrainedModel meta_model(Value params);

}  // namespace ckpt
