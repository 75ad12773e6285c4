#pragma once

#include "formats/folder.hpp"
#include "stream/folder_plan.hpp"

namespace ckpt {

/// The folder given to `save_checkpoint`, or one of the tags inside it.
[[nodiscard]] bool is_deepspeed_folder(const Folder& folder);
void read_deepspeed_folder(const Folder& folder, const OpenOptions& options, Checkpoint& out);
/// The files of all its tags.
[[nodiscard]] std::vector<std::string> deepspeed_members(const Folder& folder);

/// Whether a file is one of DeepSpeed's that does not hold the whole model. `beside` may be null.
[[nodiscard]] bool is_deepspeed_shard(const Checkpoint& file, const Folder* beside);

constexpr std::string_view kWrittenTag = "universal";

/// Optimizer state must be keyed by name. Without any, the folder has only the model's file.
[[nodiscard]] FolderPlan plan_universal_folder(Checkpoint& checkpoint);

}  // namespace ckpt
