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

}  // namespace ckpt
