#pragma once

// The Hugging Face Hub's folders: an index that gives each tensor's file.

#include <span>
#include <string>

#include "formats/folder.hpp"
#include "formats/safetensors.hpp"
#include "stream/folder_plan.hpp"
#include "tree/provenance.hpp"

namespace ckpt {

constexpr std::string_view kDiffusersStem = "diffusion_pytorch_model";
constexpr std::string_view kAdapterStem = "adapter_model";

[[nodiscard]] bool is_hub_folder(const Folder& folder);
void read_hub_folder(const Folder& folder, const OpenOptions& options, Checkpoint& out);

[[nodiscard]] bool is_hub_index(const ByteSource& file);
void read_hub_index(const Folder& folder, const std::string& index_name, const OpenOptions& options,
                    Checkpoint& out);

/// Why a file is one of a Hub model's several shards; empty if it is not.
[[nodiscard]] std::string why_hub_shard(const Checkpoint& file, const Folder* beside);

/// How the weights files in a model's folder must be named for its loader: "model" for transformers, or
/// "diffusion_pytorch_model" for diffusers. `target` is that folder, or null if it is new.
[[nodiscard]] std::string hub_file_stem(const Folder* target, std::span<const Input> inputs);
/// `STEM.safetensors` if all tensors fit in one shard; otherwise numbered shards and their index.
[[nodiscard]] FolderPlan plan_hub_folder(const Safetensors& content, const std::string& stem,
                                         std::uint64_t max_shard_size);

/// A folder of an index and its shards, for a store that cannot list its folders.
[[nodiscard]] DirectoryPtr folder_named_by_index(const Location& index, const RunOptions& run);

}  // namespace ckpt
