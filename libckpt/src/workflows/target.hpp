// May the output go there?
#pragma once

#include <filesystem>
#include <vector>

#include "ckpt/checkpoint.hpp"

namespace ckpt {

/// Throws if `path` is a file of the input or of its other inputs, read or not, under whatever name.
void require_not_an_input(const Origin& input, const std::filesystem::path& path);

struct FolderTarget {
  std::filesystem::path path;  ///< Without symbolic links.
  bool exists = false;
  /// The checkpoint that is in the folder now, relative to it. All else there is kept.
  std::vector<std::filesystem::path> superseded;
};

/// Throws unless `path` is new, holds no weights yet, or with `overwrite` is another checkpoint than the
/// input.
[[nodiscard]] FolderTarget require_folder_target(const Origin& input, const std::filesystem::path& path,
                                                 bool overwrite);

/// Throws if `path` lies below the folder `input`.
void require_outside(const std::filesystem::path& input, const std::filesystem::path& path);

}  // namespace ckpt
