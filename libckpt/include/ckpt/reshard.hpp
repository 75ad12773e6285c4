// Writes a checkpoint as shards for distributed training. reshard() changes the checkpoint, so no other
// thread may use it during the call.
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
  /// The number of ranks to write for. The layout `zero` requires it, `dcp` defaults to 1, and `deepspeed`
  /// does not use it.
  std::optional<std::int64_t> world_size;
  /// The optimizer's parameter groups, which supply the names for state that is keyed by index.
  std::optional<ParameterGroups> parameters;
  /// The order within each parameter group. DCP loads by name, so for it `automatic` normally keeps the
  /// saved order.
  ParameterOrder order = ParameterOrder::automatic;
  /// How the layout `zero` assigns parameters to ranks.
  PartitionOrder partition_order = PartitionOrder::largest_first;
  /// Removes wrappers from the keys. `parameters` is applied first, so it uses the keys with their wrappers.
  bool strip_prefix = false;
  /// Set this to save from a running job, in which `save.team` is the job's ranks and each rank writes its
  /// own files. A rank's checkpoint then needs only that rank's rows (see whole_of_shard()), or the optimizer
  /// state of that rank's parameters. Each rank verifies the stored CRCs of what it wrote, and all ranks
  /// throw if one is wrong. It works only for the layouts `dcp` and `zero`.
  bool ranks_hold_shards = false;
  /// The fields `format` and `trim_storages` are ignored.
  SaveOptions save;
};

struct Resharded {
  std::vector<FileEntry> files;
  std::uint64_t tensors = 0;
  /// Python code that loads the folder.
  std::string recipe;
};

/// Writes a checkpoint as a folder of shards, with the same guarantees as save().
///
/// It changes `checkpoint` to fit the layout: optimizer state is keyed by name, pickled modules become state
/// dicts, tensors move to the CPU, and wrappers that the loader would reject are removed. What the layout
/// cannot store is listed in the checkpoint's notes.
///
/// Throws as save() and arrange_optimizers() do, ErrorKind::bad_request if the options do not fit the layout,
/// and ErrorKind::unsupported if optimizer state would be lost.
Resharded reshard(Checkpoint& checkpoint, const Location& location, const ReshardOptions& options);

}  // namespace ckpt
