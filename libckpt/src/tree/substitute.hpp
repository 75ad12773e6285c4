#pragma once

#include <unordered_map>

#include "ckpt/value.hpp"

namespace ckpt {

/// New values by the identity of the old ones.
using Substitutes = std::unordered_map<const void*, Value>;

/// Makes every sequence, dict and object below `root` refer to the new values, and returns the new root.
/// Dict keys and tensor attributes stay as they are.
[[nodiscard]] Value substitute(Value root, const Substitutes& substitutes);

}  // namespace ckpt
