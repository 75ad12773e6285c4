// Turns a graph's operands into what LibTorch's dispatcher takes.
#pragma once

#include "graph/call.hpp"

namespace trainer {

[[nodiscard]] at::ScalarType scalar_type_of(ckpt::DType dtype);

/// An example from the meta device has no values, and gives ones.
[[nodiscard]] at::Tensor example_of(const ckpt::pt2::Input& input);

[[nodiscard]] c10::IValue value_of(const ckpt::pt2::Operand& operand, const Frame& frame);

/// Converts as Python's bindings do: a number may stand for a tensor or a list, and an int for a float.
[[nodiscard]] c10::IValue as_argument(const c10::IValue& value, const c10::Argument& formal);

}  // namespace trainer
