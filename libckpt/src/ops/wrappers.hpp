#pragma once

#include <string>
#include <vector>

#include "ckpt/value.hpp"

namespace ckpt {

/// The wrappers that strip_prefix() would remove from a state dict, such as "module" and "_orig_mod".
[[nodiscard]] std::vector<std::string> wrappers_in(Value state_dict);

}  // namespace ckpt
