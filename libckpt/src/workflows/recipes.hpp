// The lines of Python that load what reshard() wrote. docs/resharding.md has the same, and the tests run
// them.
#pragma once

#include <string>

#include "ckpt/reshard.hpp"

namespace ckpt {

[[nodiscard]] std::string load_recipe(const Checkpoint& checkpoint, const std::string& folder,
                                      ShardLayout layout);

}  // namespace ckpt
