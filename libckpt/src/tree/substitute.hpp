#pragma once

#include <unordered_map>

#include "ckpt/value.hpp"

namespace ckpt {

/// Maps the identity of each old value to its replacement.
using Substitutes = std::unordered_map<const void*, Value>;

/// Replaces the old values in every sequence, dict and object below `root`, and returns the new root. Dict
/// keys and tensor attributes are not changed.
[[nodiscard]] Value substitute(Value root, const Substitutes& substitutes);

}  // namespace ckpt
