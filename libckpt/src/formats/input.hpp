// The one way from a user's input to a checkpoint, for open() and recover() alike. It looks into compressed
// files, archives and folders, and consults the table. The checkpoint's doubts are not yet settled.
#pragma once

#include "formats/folder.hpp"

namespace ckpt {

[[nodiscard]] Checkpoint read_input(const Location& location, const OpenOptions& options, Reading reading);
[[nodiscard]] Checkpoint read_input(const SourcePtr& file, const OpenOptions& options);
[[nodiscard]] Checkpoint read_input(const DirectoryPtr& folder, const OpenOptions& options);

}  // namespace ckpt
