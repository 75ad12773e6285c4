// The options of open(). They are plain values, which threads may share as long as none changes them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ckpt/checkpoint.hpp"
#include "ckpt/io.hpp"
#include "ckpt/location.hpp"

namespace ckpt {

/// The optimizer that assigned the parameters to ranks, in a folder where each rank saved its own
/// optimizer state.
enum class ShardedBy : std::uint8_t {
  zero,          ///< PyTorch's ZeroRedundancyOptimizer.
  oss,           ///< FairScale's OSS, where the parameters without state were frozen.
  oss_unfrozen,  ///< FairScale's OSS, where the parameters without state were trainable but unused.
};

/// One checkpoint of a run's output folder.
struct RunStep {
  enum class Kind : std::uint8_t {
    last,      ///< The last one that is whole.
    best,      ///< The one that the trainer recorded as its best.
    numbered,  ///< The one with this step or epoch.
  };

  Kind kind = Kind::last;
  std::int64_t number = 0;
};

/// How tensor parallelism cut some tensors, in a layout that does not record it.
struct Split {
  /// A shell pattern for the whole names of the tensors, such as "*.adapter.up.weight".
  std::string glob;
  std::size_t axis = 0;
  /// The number of fused tensors along that axis, each of which was cut by itself. It is 2 for a gate and an
  /// up projection.
  std::int64_t parts = 1;
};

struct OpenOptions {
  /// The tag to open in a DeepSpeed folder. By default it is the one that the file `latest` names.
  std::optional<std::string> tag;
  /// The checkpoint to open in a run's output folder. By default it is the last whole one.
  std::optional<RunStep> step;
  /// The optimizer's parameter groups. They are needed if the files do not say which optimizer state belongs
  /// to which parameter.
  std::optional<ParameterGroups> parameters;
  /// The optimizer that wrote the files. It is needed only in the rare case that the files fit several.
  std::optional<ShardedBy> sharded_by;
  /// The number of ranks that wrote the shards. open() throws if the files show another number, or if it is
  /// above 1 and the input is not sharded.
  std::optional<std::int64_t> world_size;
  /// Allows a folder to be opened without its optimizer state, so that problems with that state do not make
  /// open() throw.
  bool skip_optimizer = false;
  /// Warns instead of throwing if the input is, or may be, only a part of a model.
  bool allow_partial = false;
  /// Warns instead of throwing if the files may come from different saves.
  bool allow_mixed = false;
  /// Leaves out the `__metadata__` of safetensors files.
  bool drop_metadata = false;
  RunOptions run;
  /// The bases that a packed file depends on, directly or through other packed files. List only those that
  /// are not next to it.
  std::vector<Location> bases;
  Limits limits;
  /// The path in the tree that the caller is going to use. In a folder or an archive of several checkpoints,
  /// it chooses the one whose name it starts with. That checkpoint then stands in the tree under its name.
  std::string at;
  /// Chooses in the same way the one that is named as an EMA, such as the `unet_ema` of diffusers.
  bool averaged = false;
  /// For Megatron's mp_rank folders and Meta's Llama files. The first one that matches a tensor applies, also
  /// where the library has a rule of its own.
  std::vector<Split> splits;
};

}  // namespace ckpt
