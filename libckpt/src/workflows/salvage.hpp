#pragma once

#include "ckpt/open.hpp"

namespace ckpt {

/// open() for what may be damaged. What is lost is in the tree as a tensor that throws when it is read.
[[nodiscard]] Checkpoint salvage(const std::filesystem::path& path, const OpenOptions& options);

}  // namespace ckpt
