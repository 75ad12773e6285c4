#pragma once

#include "engine/models.hpp"

namespace trainer {

/// Updates the EMA once. Tensors that are not averaged are copied, and a `decay` of 0 copies all of them.
void update_average(Model& average, const Model& model, double decay, bool with_buffers);

}  // namespace trainer
