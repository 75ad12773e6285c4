// A folder of whichever format the table finds.
#pragma once

#include <set>
#include <string>

#include "formats/folder.hpp"

namespace ckpt {

/// What the folder's reader makes of it, with its doubts not yet settled.
[[nodiscard]] Checkpoint read_folder(const DirectoryPtr& folder, const OpenOptions& options,
                                     Reading reading = Reading::strict);

/// The Hub folder that one of its indexes describes.
[[nodiscard]] Checkpoint read_folder_by_index(const DirectoryPtr& folder, const std::string& index,
                                              const OpenOptions& options, Reading reading);

/// The Hub model in a folder, whatever else the folder holds.
[[nodiscard]] Checkpoint read_hub_files(const DirectoryPtr& folder, const OpenOptions& options);

/// All files of the checkpoint in a folder, relative to it, whether or not a given command reads them. A
/// damaged checkpoint has members too.
[[nodiscard]] std::set<std::string> member_files(const DirectoryPtr& folder);

/// Reads all files of a checkpoint that does not open, to find every one that is damaged.
[[nodiscard]] BadShards find_bad_shards(const DirectoryPtr& directory, const RunOptions& run);

void warn_of_absent_files(const Folder& folder, Checkpoint& out);

/// Throws if a command was killed while it replaced the folder's files.
void require_no_interrupted_commit(const Folder& folder);

/// Whether a folder is empty, or is a model's folder with its config.json and no weights.
[[nodiscard]] bool awaits_weights(const Directory::Listing& listing);

}  // namespace ckpt
