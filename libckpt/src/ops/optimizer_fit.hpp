#pragma once

#include <vector>

#include "ckpt/check.hpp"
#include "ckpt/roles.hpp"

namespace ckpt {

/// Where the state of a checkpoint's optimizers does not fit its parameters, or itself.
[[nodiscard]] std::vector<Finding> check_optimizer_fit(Value root);

}  // namespace ckpt
