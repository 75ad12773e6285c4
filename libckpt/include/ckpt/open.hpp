// Opens checkpoints. These functions may be called from several threads at once.
#pragma once

#include "ckpt/checkpoint.hpp"
#include "ckpt/io.hpp"
#include "ckpt/location.hpp"
#include "ckpt/open_options.hpp"  // IWYU pragma: export

namespace ckpt {

/// Opens a checkpoint file, a folder of shards, a Hub index or a packed file; the contents decide the format.
///
/// It reads only metadata, plus a few elements of each shard to check that the shards belong together.
/// Tensors fetch their bytes on demand, and sharded tensors appear whole and on the CPU. No class or function
/// that a pickle names is ever called.
///
/// Throws ErrorKind::not_found if the input does not exist, ErrorKind::corrupt if it is damaged or a shard is
/// missing, and ErrorKind::unsupported if it cannot be read faithfully or exceeds a limit. Throws
/// ErrorKind::ambiguous if it may be only a part of a model, may mix several saves, or can be merged in
/// several ways. Throws ErrorKind::bad_request if an option does not apply to the input.
[[nodiscard]] Checkpoint open(const Location& location, const OpenOptions& options = {});
/// Opens a single file from your own ByteSource. It behaves and throws like the first overload.
[[nodiscard]] Checkpoint open(const SourcePtr& file, const OpenOptions& options = {});
/// Opens a folder from your own Directory. It behaves and throws like the first overload.
[[nodiscard]] Checkpoint open(const DirectoryPtr& folder, const OpenOptions& options = {});

/// Reads a JSON file that lists each parameter group's keys in optimizer order, such as
/// `[["fc.weight"], ["fc.bias"]]`.
///
/// Throws ErrorKind::not_found if the file does not exist, ErrorKind::corrupt if it is not JSON, and
/// ErrorKind::bad_request if the JSON has another structure.
[[nodiscard]] ParameterGroups read_parameter_groups(const Location& location);

}  // namespace ckpt
