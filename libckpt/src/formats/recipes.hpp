// The lines of Python that load what reshard() wrote. docs/resharding.md has the same, and the tests run
// them.
#pragma once

#include <string>

#include "ckpt/checkpoint.hpp"

namespace ckpt {

// Each warns of what its lines do not load.
[[nodiscard]] std::string dcp_recipe(Checkpoint& checkpoint, const std::string& folder);
[[nodiscard]] std::string deepspeed_recipe(Checkpoint& checkpoint, const std::string& folder);
[[nodiscard]] std::string zero_recipe(Checkpoint& checkpoint, const std::string& folder);

}  // namespace ckpt
