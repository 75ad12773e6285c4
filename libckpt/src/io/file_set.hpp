#pragma once

#include <map>
#include <set>
#include <string>

#include "ckpt/io.hpp"
#include "ckpt/location.hpp"

namespace ckpt {

/// One file, or all that is below a folder.
struct FileSet {
  std::string name;
  bool is_folder = false;
  /// By their paths inside the folder. The one file of a set that is no folder has an empty path.
  std::map<std::string, SourcePtr> files;
  std::set<std::string> folders;
  /// The paths of broken links.
  std::set<std::string> unreadable;
};

/// Follows symbolic links.
[[nodiscard]] FileSet file_set_at(const Location& location);

[[nodiscard]] DirectoryPtr directory_of(FileSet set);

/// Whether a path from a file stays below the folder that it is joined to, and is spelt in the one plain way.
[[nodiscard]] bool is_plain_relative_path(std::string_view path);

}  // namespace ckpt
