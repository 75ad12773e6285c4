#pragma once

#include <optional>

#include "ckpt/value.hpp"

namespace ckpt {

/// The value of an int, a float or a real tensor of one element.
[[nodiscard]] std::optional<double> scalar_of(Value value);

}  // namespace ckpt
