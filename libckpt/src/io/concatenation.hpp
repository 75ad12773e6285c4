#pragma once

#include <vector>

#include "ckpt/io.hpp"

namespace ckpt {

/// The parts end to end.
[[nodiscard]] SourcePtr concatenation(std::vector<SourcePtr> parts);

}  // namespace ckpt
