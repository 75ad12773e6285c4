#pragma once

#include <string_view>

#include "ckpt/sharding.hpp"

#include "formats/folder.hpp"
#include "stream/folder_plan.hpp"

// Folders in which each rank called torch.save by itself.

namespace ckpt {

[[nodiscard]] bool has_rank_files(const Folder& folder);
/// For numbered files that do not fit together as ranks: whether they are a run's epochs instead.
[[nodiscard]] bool has_epochs_for_ranks(const Folder& folder);
/// Whether some rank files are named for the optimizer. A Hub model in the same folder must not hide those.
[[nodiscard]] bool has_optimizer_rank_files(const Folder& folder);

/// Whether a file by itself holds parts of tensors.
[[nodiscard]] bool holds_one_ranks_parts(Value root);
/// For a folder that was opened without its optimizer: adds a doubt unless the unread optimizer state has a
/// slot for each of the model's tensors.
void doubt_if_unread_rank_is_missing(Checkpoint& checkpoint, const OpenOptions& options);

[[nodiscard]] std::vector<std::string> rank_file_members(const Folder& folder);
/// Why a file is not whole without the other ranks' files; empty if it is, as under plain DDP.
[[nodiscard]] std::string why_one_of_rank_files(const Checkpoint& file, const Surroundings& around,
                                                const OpenOptions& options);
void read_rank_files(const Folder& folder, const OpenOptions& options, Checkpoint& out);

/// `model.pt`, each rank's own optimizer state, and `deal.json`. The state must be keyed by name.
[[nodiscard]] FolderPlan plan_zero_folder(Checkpoint& checkpoint, std::int64_t world_size,
                                          PartitionOrder order);

}  // namespace ckpt
