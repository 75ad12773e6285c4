// What is left of a damaged folder.
#pragma once

#include <optional>

#include "formats/folder.hpp"

namespace ckpt {

/// Throws if nothing can be rescued.
[[nodiscard]] Checkpoint salvage_folder(const DirectoryPtr& directory, const OpenOptions& options,
                                        Reading reading);

[[nodiscard]] std::optional<Checkpoint> salvage_weights_of_ranks(const DirectoryPtr& directory,
                                                                 const OpenOptions& options, Reading reading);

}  // namespace ckpt
