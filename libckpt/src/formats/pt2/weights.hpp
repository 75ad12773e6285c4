#pragma once

#include "ckpt/checkpoint.hpp"
#include "ckpt/io.hpp"

namespace ckpt {

/// Reads the state dict of an archive that torch.export.save wrote. The graph is not looked at.
void read_exported_weights(const SourcePtr& file, Checkpoint& out);

}  // namespace ckpt
