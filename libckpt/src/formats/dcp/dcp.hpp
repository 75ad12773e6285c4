#pragma once

// Folders of torch.distributed.checkpoint.

#include "formats/folder.hpp"
#include "stream/folder_plan.hpp"

namespace ckpt {

/// Also true for Accelerate's and Lightning's arrangements of DCP folders, and for unfinished saves.
[[nodiscard]] bool is_dcp_folder(const Folder& folder);
[[nodiscard]] BadShards bad_dcp_shards(const Folder& folder, const RunOptions& run);
void read_dcp_folder(const Folder& folder, const OpenOptions& options, Checkpoint& out);

[[nodiscard]] std::vector<std::string> dcp_members(const Folder& folder);

/// What HuggingFaceStorageWriter writes with `save_distributed`: safetensors files and no metadata.
[[nodiscard]] bool is_dcp_hugging_face_folder(const Folder& folder);
void read_dcp_hugging_face_folder(const Folder& folder, const OpenOptions& options, Checkpoint& out);

/// Shards each tensor by rows, as FSDP2 would on that many ranks. Other values go to rank 0.
[[nodiscard]] FolderPlan plan_dcp_folder(Checkpoint& checkpoint, std::int64_t world_size,
                                         std::uint64_t max_file_size);

}  // namespace ckpt
