#pragma once

#include "engine/models.hpp"

namespace trainer {

/// One step of the EMA. What is not averaged is copied, and with a `decay` of 0 that is everything.
void update_average(Model& average, const Model& model, double decay, bool with_buffers);

}  // namespace trainer
