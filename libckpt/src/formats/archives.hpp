#pragma once

#include <optional>
#include <string_view>

#include "ckpt/io.hpp"

namespace ckpt {

/// A tar or zip file of other files, as a folder.
struct Archive {
  DirectoryPtr folder;
  std::string_view kind;  ///< "tar" or "zip".
};

/// Nullopt for any other file, and for the tar and zip files that PyTorch itself writes.
[[nodiscard]] std::optional<Archive> open_archive(const SourcePtr& file);

}  // namespace ckpt
