#pragma once

#include <filesystem>
#include <string>

namespace ckpt {

/// Throws if the folder is on a mount that cannot write out of order or cannot rename, as many mounts of
/// buckets cannot. It finds that out by trying, so `stage` must be a temporary folder.
void require_seeks_and_renames(const std::filesystem::path& stage, const std::string& output,
                               bool renames_folders);

}  // namespace ckpt
