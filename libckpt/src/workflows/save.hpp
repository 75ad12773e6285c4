#pragma once

#include "ckpt/save.hpp"  // IWYU pragma: export

#include "stream/file_plan.hpp"

namespace ckpt {

/// Plans one file of `saved.format`, and fills in what `saved` says about its content.
[[nodiscard]] FilePlan plan_file(const Checkpoint& checkpoint, const SaveOptions& options, Saved& saved);

}  // namespace ckpt
