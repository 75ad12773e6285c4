#pragma once

#include <vector>

#include "ckpt/roles.hpp"

namespace ckpt {

/// The parts that are no optimizer. Throws ErrorKind::bad_request if there are none.
[[nodiscard]] std::vector<Part> require_weights(Value root);

}  // namespace ckpt
