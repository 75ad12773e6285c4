// Opens a trainer's output folder as one of its checkpoints.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "formats/folder.hpp"

namespace ckpt {

/// Nullopt if the folder is not a run. Otherwise `open` gets the name of the checkpoint that the options
/// choose.
[[nodiscard]] std::optional<Checkpoint> read_run(const Folder& folder, const OpenOptions& options,
                                                 const std::function<Checkpoint(const std::string&)>& open);

}  // namespace ckpt
