#pragma once

#include "ckpt/checkpoint.hpp"
#include "ckpt/io.hpp"
#include "ckpt/location.hpp"
#include "ckpt/open_options.hpp"  // IWYU pragma: export

namespace ckpt {

/// Opens a checkpoint file, a folder of shards, a Hub index or a packed file; the contents decide the format.
///
/// Reads metadata only, and of shards a few elements that show whether they belong together. Shards appear
/// as whole tensors on the CPU. Nothing that the files name is run.
///
/// Throws Error if a file is missing, damaged or of an unsupported kind, if the input is only a part of a
/// model, if the shards leave a doubt, or if an option does not apply to the input.
[[nodiscard]] Checkpoint open(const Location& location, const OpenOptions& options = {});
[[nodiscard]] Checkpoint open(const SourcePtr& file, const OpenOptions& options = {});
[[nodiscard]] Checkpoint open(const DirectoryPtr& folder, const OpenOptions& options = {});

/// Reads a `params.json`: a list of groups, each a list of the model's keys in optimizer order.
[[nodiscard]] ParameterGroups read_parameter_groups(const Location& location);

}  // namespace ckpt
