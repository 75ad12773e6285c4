// Is a file that was opened by itself only a part of a model? Its content and its neighbours decide.
#pragma once

#include "formats/folder.hpp"

namespace ckpt {

/// The entry of a safetensors header in which DCP says where each tensor's piece belongs.
constexpr const char* kShardingInfo = "DCP_SHARDING_INFO";

/// Adds a doubt if the file is one shard of several.
void doubt_if_one_shard(Checkpoint& file, const Surroundings& around, const OpenOptions& options);

/// Why the file holds only pieces of its model's tensors or layers; empty if nothing says so.
[[nodiscard]] std::string why_model_is_split(const Checkpoint& file, const Folder* beside);

}  // namespace ckpt
