#pragma once

#include "formats/folder.hpp"
#include "model/folder_plan.hpp"

namespace ckpt {

/// The folder given to `save_checkpoint`, or one of the tags inside it.
[[nodiscard]] bool is_deepspeed_folder(const Folder& folder);
void read_deepspeed_folder(const Folder& folder, const OpenOptions& options, Checkpoint& out);

/// The lowest rank's that is there, as it was saved.
[[nodiscard]] Checkpoint read_deepspeed_model_file(const Folder& folder, const OpenOptions& options);

constexpr std::string_view kWrittenTag = "universal";

/// Optimizer state must be keyed by name. Without any, the folder has only the model's file.
[[nodiscard]] FolderPlan plan_universal_folder(Checkpoint& checkpoint);

}  // namespace ckpt
