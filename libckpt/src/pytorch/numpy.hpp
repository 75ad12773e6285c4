#pragma once

#include <optional>

#include "ckpt/value.hpp"

namespace ckpt {

/// A pickled NumPy scalar as a Python number, or an array as a tensor. Nullopt for anything else, and for
/// dtypes that torch lacks.
[[nodiscard]] std::optional<Value> from_numpy(Tree& tree, Value value);

}  // namespace ckpt
