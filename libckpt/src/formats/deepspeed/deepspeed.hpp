#pragma once

#include "formats/folder.hpp"

namespace ckpt {

/// The folder given to `save_checkpoint`, or one of the tags inside it.
[[nodiscard]] bool is_deepspeed_folder(const Folder& folder);
void read_deepspeed_folder(const Folder& folder, const OpenOptions& options, Checkpoint& out);

}  // namespace ckpt
