#pragma once

// Tensor subclasses, which a pickle describes as objects.

#include <string>

#include "ckpt/value.hpp"

namespace ckpt {

/// If true, the object's arguments are (rebuild function, class, its arguments, attributes).
[[nodiscard]] bool is_tensor_subclass(Value value);

/// The class of a tensor that is kept as an object, or else the function that rebuilds it.
[[nodiscard]] std::string subclass_name(Value tensor);

/// torchao trains in low precision through wrappers around the ordinary, high-precision weight. Returns that
/// weight for such a wrapper, and any other value as it is.
[[nodiscard]] Value without_training_wrapper(Value value);

}  // namespace ckpt
