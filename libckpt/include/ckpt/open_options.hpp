#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ckpt/checkpoint.hpp"
#include "ckpt/io.hpp"
#include "ckpt/location.hpp"

namespace ckpt {

/// What divided the parameters among the ranks that each saved their own optimizer state.
enum class ShardedBy : std::uint8_t {
  zero,          ///< torch's ZeroRedundancyOptimizer.
  oss,           ///< FairScale's OSS, where the parameters without state were frozen.
  oss_unfrozen,  ///< FairScale's OSS, where the parameters without state were trainable but unused.
};

struct OpenOptions {
  /// Which tag of a DeepSpeed folder to open, instead of the one that `latest` names.
  std::optional<std::string> tag;
  /// Settles which optimizer state belongs to which parameter, where the files do not.
  std::optional<ParameterGroups> parameters;
  /// Settles the rare case that the ranks' files fit several optimizers.
  std::optional<ShardedBy> sharded_by;
  /// How many ranks wrote the shards. Opening fails if the files say otherwise, or are no shards.
  std::optional<std::int64_t> world_size;
  /// Lets a folder open without its optimizer state, which then cannot be a reason to refuse.
  bool skip_optimizer = false;
  /// Opens what is, or may be, only a part of a model, and warns instead of refusing.
  bool allow_partial = false;
  /// Opens files that may come from different saves, and warns instead of refusing.
  bool allow_mixed = false;
  /// Leaves out the `__metadata__` of safetensors files.
  bool drop_metadata = false;
  RunOptions run;
  /// The bases of a packed file, or of the packed files that it depends on, if they are not beside it.
  std::vector<Location> bases;
  Limits limits;
};

}  // namespace ckpt
