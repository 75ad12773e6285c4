#pragma once

#include "ckpt/open.hpp"

namespace ckpt {

/// open(), or with `is_salvaging` what the folder's reader can make of missing and damaged files.
[[nodiscard]] Checkpoint open_folder(const DirectoryPtr& folder, const OpenOptions& options,
                                     bool is_salvaging);

[[nodiscard]] Checkpoint open_hub_index(const std::filesystem::path& index, const OpenOptions& options);

/// Throws if what was opened contradicts the tag or the world size that was asked for.
void require_options_met(Checkpoint& checkpoint, const OpenOptions& options);

}  // namespace ckpt
