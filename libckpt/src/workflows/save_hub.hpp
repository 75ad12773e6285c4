#pragma once

#include "ckpt/save.hpp"

namespace ckpt {

/// save() for OutputFormat::hub.
[[nodiscard]] Saved save_hub_folder(const Checkpoint& checkpoint, const std::filesystem::path& path,
                                    const SaveOptions& options);

/// Throws if `path` is one of the checkpoint's own files, under whatever name.
void require_not_an_input(const Checkpoint& checkpoint, const std::filesystem::path& path);

}  // namespace ckpt
