#pragma once

// Folders of torch.distributed.checkpoint.

#include "formats/folder.hpp"

namespace ckpt {

/// Also Accelerate's and Lightning's arrangements of them, and unfinished ones.
[[nodiscard]] bool is_dcp_folder(const Folder& folder);
void read_dcp_folder(const Folder& folder, const OpenOptions& options, Checkpoint& out);

/// What HuggingFaceStorageWriter writes with `save_distributed`: safetensors files and no metadata.
[[nodiscard]] bool is_dcp_hugging_face_folder(const Folder& folder);
void read_dcp_hugging_face_folder(const Folder& folder, const OpenOptions& options, Checkpoint& out);

}  // namespace ckpt
