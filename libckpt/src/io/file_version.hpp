#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace ckpt {

/// A text that changes when the file of that name is written to or replaced. Empty if there is none.
[[nodiscard]] std::string version_of(const std::filesystem::path& path);

/// The version of all below a folder that is not a folder itself, by its relative path.
using FileVersions = std::map<std::filesystem::path, std::string>;
[[nodiscard]] FileVersions versions_below(const std::filesystem::path& folder);

}  // namespace ckpt
