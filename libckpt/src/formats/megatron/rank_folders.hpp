// Megatron's older layout: a folder mp_rank_TT[_PPP][_EEE] for each tensor, pipeline and expert rank.
#pragma once

#include "formats/folder.hpp"

namespace ckpt::megatron {

[[nodiscard]] bool has_rank_folders(const Folder& folder);
void read_rank_folders(const Folder& folder, const OpenOptions& options, Checkpoint& out);
[[nodiscard]] std::vector<std::string> rank_folder_members(const Folder& folder);

}  // namespace ckpt::megatron
