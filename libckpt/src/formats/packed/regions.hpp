#pragma once

#include <map>

#include "formats/packed/writer.hpp"
#include "io/file_set.hpp"

namespace ckpt {

/// By the file's path in its set.
using Regions = std::map<std::string, std::vector<packed::Region>>;

/// Where each file's tensors lie. A file that does not open as a checkpoint, or as a part of one, has no
/// entry.
[[nodiscard]] Regions find_regions(const FileSet& set, const RunOptions& run);

}  // namespace ckpt
