#pragma once

// Finds the checkpoints inside a folder or an archive that is not itself one.

#include <string>
#include <vector>

#include "formats/folder.hpp"

namespace ckpt {

struct Search {
  /// Files and folders, relative to the folder that was searched.
  std::vector<std::string> paths;
  /// False if the folder is so large or so deep that the search gave up.
  bool is_complete = true;
};

[[nodiscard]] Search find_checkpoints(const Folder& folder);

/// The checkpoint that the options choose by its name; empty if they choose none.
[[nodiscard]] std::string chosen_by_name(const Search& found, const OpenOptions& options);

/// The subfolders that hold all that was found, as lightning_logs/version_0/checkpoints does, outermost
/// first.
[[nodiscard]] std::vector<Folder> folders_around_all(const Folder& folder, const Search& found);

/// Throws the error that says what the folder holds instead of one checkpoint.
[[noreturn]] void fail_to_choose(const Folder& folder, const Search& found);

}  // namespace ckpt
