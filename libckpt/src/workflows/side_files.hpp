// A trainer's folder often holds more than the checkpoint that it opens as: an optimizer.pt, a scheduler.pt,
// or a model.safetensors beside DeepSpeed's shards.
#pragma once

#include <optional>

#include "ckpt/checkpoint.hpp"

namespace ckpt {

/// Opens one file of a folder; nullopt if it is something else under a checkpoint's ending, such as
/// tokens.bin. Throws Error if it should be a checkpoint, and is not.
[[nodiscard]] std::optional<Checkpoint> read_side_file(const Directory& folder, const std::string& name);

/// If both are folders of one format, adds their side files to their trees, each under its name, so that
/// diff() leaves nothing out.
void add_side_files(Checkpoint& first, Checkpoint& second);

}  // namespace ckpt
