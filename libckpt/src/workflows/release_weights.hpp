#pragma once

#include "ckpt/publish.hpp"

#include "workflows/manifest.hpp"

namespace ckpt {

/// Leaves only what a release holds: one model's state dict, under plain names, on the CPU, with nothing
/// attached to its tensors and no byte of their storages that is not theirs. Throws as publish() does.
[[nodiscard]] ReleaseSource reduce_to_release(Checkpoint& checkpoint, const PublishOptions& options);

}  // namespace ckpt
