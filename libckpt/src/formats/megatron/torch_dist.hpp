// Megatron-Core's torch_dist: a DCP folder with flat keys, in which layers and experts are stacked.
#pragma once

#include "formats/folder.hpp"

namespace ckpt::megatron {

/// Also true for a zarr folder, so that it is refused by name.
[[nodiscard]] bool is_torch_dist(const Folder& folder);
void read_torch_dist(const Folder& folder, const OpenOptions& options, Checkpoint& out);
[[nodiscard]] std::vector<std::string> torch_dist_members(const Folder& folder);

/// Reads a folder that is_torch_dist() does not recognise. One that has only lost its metadata.json gets a
/// doubt.
void read_plain_dcp(const Folder& folder, const OpenOptions& options, Checkpoint& out);

}  // namespace ckpt::megatron
