#pragma once

#include <vector>

#include "ckpt/checkpoint.hpp"

#include "formats/safetensors.hpp"

namespace ckpt {

/// A checkpoint's weights as safetensors holds them. Adds to `notes` what that leaves out.
/// Throws if one of the weights has no place in the format.
[[nodiscard]] Safetensors flat_weights(const Checkpoint& checkpoint, std::vector<Note>& notes);

}  // namespace ckpt
