#pragma once

#include <vector>

#include "ckpt/check.hpp"
#include "ckpt/roles.hpp"

namespace ckpt {

/// Where the state of the optimizers among `parts` does not fit the models among them, or itself.
[[nodiscard]] std::vector<Finding> check_optimizer_fit(const std::vector<Part>& parts);

}  // namespace ckpt
