#pragma once

#include <string_view>

#include "engine/models.hpp"

namespace trainer {

/// Computes one of Python's operators, such as "floordiv", on the numbers that a graph derives from sizes.
[[nodiscard]] c10::IValue compute_size(std::string_view name, const Values& operands);

}  // namespace trainer
