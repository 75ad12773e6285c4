#pragma once

#include <string>
#include <vector>

#include "io/locations.hpp"
#include "stream/file_plan.hpp"

namespace ckpt {

struct PlannedFile {
  std::string name;  ///< Relative to the folder.
  FilePlan plan;
  /// The rank whose shard this is.
  std::int64_t rank = 0;
  /// A second name for the same bytes, if any.
  std::string alias;
};

/// A whole output folder, settled before a byte of it is written.
struct FolderPlan {
  /// If the last one holds no tensors, it is what makes the folder open, and is written once all else is
  /// verified.
  std::vector<PlannedFile> files;
  /// All that the files are cut from. Their CRCs are verified once, after the files are written.
  std::vector<NamedTensor> sources;

  void add_text(std::string name, std::string_view text) {
    files.push_back({.name = std::move(name)});
    files.back().plan.add_bytes(text);
  }

  /// The files as they will lie in `folder`.
  [[nodiscard]] std::vector<FileEntry> entries(const Location& folder) const {
    std::vector<FileEntry> listed;
    for (const PlannedFile& file : files) {
      listed.push_back({(folder / file.name).name(), file.plan.size()});
      if (!file.alias.empty()) listed.push_back({(folder / file.alias).name(), file.plan.size()});
    }
    return listed;
  }
};

}  // namespace ckpt
