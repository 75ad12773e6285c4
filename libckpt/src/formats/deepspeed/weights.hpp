#pragma once

// The model's state dict: first as the model files store it, then with the master weights in their places.

#include <vector>

#include "formats/deepspeed/stage.hpp"

namespace ckpt::deepspeed {

/// Whether a stored weight starts with the rounded values of this master weight.
[[nodiscard]] bool is_copy_of(Value stored, const Tensor& master);

/// Adds the tensors of a pipeline's layer files to the weights. When salvaging, it adds placeholders for
/// what the model files list of a layer whose file is lost.
void add_layers(const std::vector<Stage>& stages);

/// Stage 3 partitions frozen parameters too, and keeps the pieces in the ranks' model files.
[[nodiscard]] std::vector<NamedTensor> read_frozen_pieces(const Stage& stage);

/// Takes the stored weight for each master weight that is lost. Returns the names of those that lose
/// precision.
[[nodiscard]] Names replace_lost_masters(Value weights, std::vector<NamedTensor>& masters);

/// Puts each whole tensor in the place of its stored copy or placeholder, under all of its names.
void put_in_place(const std::vector<Stage>& stages, const std::vector<NamedTensor>& whole);

}  // namespace ckpt::deepspeed
