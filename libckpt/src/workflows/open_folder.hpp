#pragma once

#include "ckpt/open.hpp"

namespace ckpt {

/// What the folder's reader makes of it, with its doubts not yet settled. With `is_salvaging`, missing and
/// damaged files are no error.
[[nodiscard]] Checkpoint open_folder(const DirectoryPtr& folder, const OpenOptions& options,
                                     bool is_salvaging);

[[nodiscard]] Checkpoint open_hub_index(const std::filesystem::path& index, const OpenOptions& options);

}  // namespace ckpt
