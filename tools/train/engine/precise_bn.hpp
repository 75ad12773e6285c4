#pragma once

#include <functional>

#include "engine/models.hpp"

namespace trainer {

/// Recomputes the running statistics of the model's batch norm layers, as torch.optim.swa_utils.update_bn
/// does. `forward` runs the model on the batch of an index. Returns the names of the buffers that were set.
std::vector<std::string> recompute_batch_norm(Model& model, std::int64_t batches,
                                              const std::function<void(std::int64_t)>& forward);

}  // namespace trainer
