#pragma once

#include "ckpt/save.hpp"

#include "stream/folder_plan.hpp"
#include "workflows/target.hpp"

namespace ckpt {

/// Who in a team writes which file.
enum class Division : std::uint8_t {
  by_size,  ///< All hold the whole plan, and get about equal bytes.
  by_rank,  ///< Each can read only its own shard.
};

/// Writes the folder, alone or as a member of `options.team`.
void write_folder(const FolderPlan& plan, Inputs inputs, const FolderTarget& target,
                  const SaveOptions& options, Division division = Division::by_size);

}  // namespace ckpt
