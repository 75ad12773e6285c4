#pragma once

// The Hugging Face Hub's folders: an index that gives each tensor's file.

#include <string>

#include "formats/folder.hpp"
#include "formats/safetensors.hpp"
#include "model/folder_plan.hpp"

namespace ckpt {

[[nodiscard]] bool is_hub_folder(const Folder& folder);
void read_hub_folder(const Folder& folder, const OpenOptions& options, Checkpoint& out);

[[nodiscard]] bool is_hub_index(const ByteSource& file);
void read_hub_index(const Folder& folder, const std::string& index_name, const OpenOptions& options,
                    Checkpoint& out);

/// `model.safetensors` if one shard takes all; otherwise numbered shards and their index.
[[nodiscard]] FolderPlan plan_hub_folder(const Safetensors& content, std::uint64_t max_shard_size);

}  // namespace ckpt
