#pragma once

#include "ckpt/checkpoint.hpp"

#include "formats/torch/archive.hpp"

namespace ckpt {

/// Opens a TorchScript archive as what `torch.jit.load(file).state_dict()` gives.
void read_script_weights(const TorchArchive& archive, Checkpoint& out);

}  // namespace ckpt
