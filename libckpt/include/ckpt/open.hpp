#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "ckpt/checkpoint.hpp"
#include "ckpt/io.hpp"

namespace ckpt {

struct OpenOptions {
  /// Which tag of a DeepSpeed folder to open, instead of the one that `latest` names.
  std::optional<std::string> tag;
  /// Settles which optimizer state belongs to which parameter, where the files do not.
  std::optional<ParameterGroups> parameters;
  /// How many ranks wrote the shards. Opening fails if the files say otherwise.
  std::optional<std::int64_t> world_size;
  /// Lets a folder open without its optimizer state, which then cannot be a reason to refuse.
  bool skip_optimizer = false;
  RunOptions run;
  /// What a packed file was packed against, if that is not beside it.
  std::optional<std::filesystem::path> base;
};

/// Opens a checkpoint file, a folder of shards, a Hub index or a packed file; the contents decide the format.
///
/// Reads metadata only, and of shards a few elements that show whether they belong together. Shards appear
/// as whole tensors on the CPU. Nothing that the files name is run.
///
/// Throws Error if a file is missing, damaged or of an unsupported kind, or if the shards leave a doubt.
[[nodiscard]] Checkpoint open(const std::filesystem::path& path, const OpenOptions& options = {});
[[nodiscard]] Checkpoint open(const SourcePtr& file, const OpenOptions& options = {});
[[nodiscard]] Checkpoint open(const DirectoryPtr& folder, const OpenOptions& options = {});

/// Reads a `params.json`: a list of groups, each a list of the model's keys in optimizer order.
[[nodiscard]] ParameterGroups read_parameter_groups(const std::filesystem::path& path);

}  // namespace ckpt
