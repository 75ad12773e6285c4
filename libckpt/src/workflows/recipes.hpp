// The lines of Python that load what reshard() wrote. docs/resharding.md has the same, and the tests run
// them.
#pragma once

#include <string>

#include "ckpt/reshard.hpp"

namespace ckpt {

/// Warns of what the lines pass over.
[[nodiscard]] std::string load_recipe(Checkpoint& checkpoint, const std::string& folder, ShardLayout layout);

}  // namespace ckpt
