// May the output go there?
#pragma once

#include <filesystem>
#include <vector>

#include "ckpt/checkpoint.hpp"

#include "io/access.hpp"
#include "io/file_version.hpp"

namespace ckpt {

/// Throws if `path` is a file of the input or of its other inputs, read or not, under whatever name.
void require_not_an_input(const Origin& input, const std::filesystem::path& path);

/// What an output that is made from the input may allow others.
[[nodiscard]] Access access_of(const Origin& input);

struct FolderTarget {
  std::filesystem::path path;  ///< Without symbolic links.
  bool exists = false;
  /// The checkpoint that is in the folder now, relative to it. All else there is kept.
  std::vector<std::filesystem::path> superseded;
  /// All files that are in the folder now.
  FileVersions versions;
  Access access;
};

/// Throws unless `path` is new, holds no weights yet, or with `overwrite` is another checkpoint than the
/// input. A checkpoint with optimizer state gives way only to an output for which `has_optimizer` is true.
[[nodiscard]] FolderTarget require_folder_target(const Origin& input, const std::filesystem::path& path,
                                                 bool overwrite, bool has_optimizer);

/// Throws if `path` lies below the folder `input`.
void require_outside(const std::filesystem::path& input, const std::filesystem::path& path);

}  // namespace ckpt
