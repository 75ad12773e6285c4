#pragma once

#include "ckpt/open.hpp"

namespace ckpt {

/// open(), or with `is_salvaging` what the folder's reader can make of missing and damaged files.
[[nodiscard]] Checkpoint open_any_folder(const DirectoryPtr& folder, const OpenOptions& options,
                                         bool is_salvaging);

}  // namespace ckpt
