#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ckpt/location.hpp"
#include "ckpt/optimizer.hpp"
#include "ckpt/save.hpp"
#include "ckpt/sharding.hpp"

namespace ckpt {

struct ReshardOptions {
  ShardLayout layout = ShardLayout::dcp;
  /// How many ranks to cut for. `zero` needs it, `dcp` takes 1 without it, and `deepspeed` has no use for it.
  std::optional<std::int64_t> world_size;
  /// Names optimizer state that is keyed by position.
  std::optional<ParameterGroups> parameters;
  /// The order within each optimizer group. A DCP folder is loaded by name, so by default it keeps the saved
  /// one.
  ParameterOrder order = ParameterOrder::automatic;
  PartitionOrder partition_order = PartitionOrder::largest_first;
  /// Removes the wrappers from the names, after `parameters` has been read with them.
  bool strip_prefix = false;
  /// For a training run that saves: `save.team` is its ranks, and each writes its own files. So a rank's
  /// checkpoint needs only its own rows (see whole_of_shard) or the state of its own parameters.
  /// Each verifies the stored CRCs of what it wrote, and all throw if one is wrong.
  bool ranks_hold_shards = false;
  /// `format` and `trim_storages` do not apply.
  SaveOptions save;
};

struct Resharded {
  std::vector<FileEntry> files;
  std::uint64_t tensors = 0;
  /// The lines of Python that load the folder.
  std::string recipe;
};

/// Writes a checkpoint as a folder of shards, with the guarantees of save(). It keys the checkpoint's
/// optimizer state by name, and adds to its notes what the layout cannot hold.
///
/// Throws ErrorKind::ambiguous if the names are not settled, and ErrorKind::unsupported if optimizer state
/// would be lost.
Resharded reshard(Checkpoint& checkpoint, const Location& location, const ReshardOptions& options);

}  // namespace ckpt
