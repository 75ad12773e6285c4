#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ckpt/checkpoint.hpp"
#include "ckpt/location.hpp"

#include "io/limits.hpp"
#include "tree/run.hpp"

namespace ckpt {

/// A reason why the input may not be one whole checkpoint.
struct Doubt {
  enum class Kind : std::uint8_t {
    /// It is, or may be, only a part: one rank's file, one Hub shard, or a folder without its last rank.
    partial,
    /// Its files may come from different saves.
    mixed,
    /// The run did not save its frozen weights. It opens, but cannot become a release or a Hub folder.
    frozen_weights_missing,
  };

  Kind kind = Kind::partial;
  std::string text;
  /// What would remove the doubt. Accepting the input as it is, the last resort, is added for every doubt.
  Remedies remedies;
};

/// Who decided the order of the parameters within each optimizer group.
enum class GroupOrder : std::uint8_t {
  unknown,  ///< The layout does not say.
  user,     ///< The training script did, or the caller has confirmed the order.
  wrapper,  ///< A sharding wrapper did, which lists the parameters by wrapped module.
};

/// One file or folder that went into an output. No output replaces its files, or is more readable than they.
struct Input {
  enum class Role : std::uint8_t {
    checkpoint,
    base,      ///< A packed input was packed against it.
    settings,  ///< None of its content goes into the output, so it does not limit who may read that.
  };

  Location location;
  /// The files that were read. A folder's format may own others, which are listed only when it matters.
  std::vector<Location> files;
  Role role = Role::checkpoint;
};

/// What dequantize() leaves for the writer of a Hub folder, whose config must not call the weights quantized.
struct Dequantization {
  std::string input_config;    ///< Empty if there was none.
  std::optional<DType> dtype;  ///< Only if the caller chose it.
};

/// What readers tell the operations about a checkpoint, besides its tree.
struct Provenance {
  /// The first one is what was opened. An operation on several checkpoints adds the others.
  std::vector<Input> inputs;
  /// The file that was opened, if save_in_place() may replace it, and its version at that time.
  std::optional<Location> replaceable_file;
  std::string file_version;
  LimitsPtr limits;

  /// The one file or the folder that was opened, after unpacking. The other one is null.
  SourcePtr file;
  DirectoryPtr folder;
  /// Whether it came out of a .ckz file.
  bool is_packed = false;

  /// Whether `folder` holds other checkpoints beside this one, as a DeepSpeed folder with several tags does.
  bool is_one_of_several = false;
  /// Whether the folder that was named is no checkpoint itself, and this one was found inside it.
  bool is_found_inside = false;
  /// The checkpoint files in `folder` that are not part of the tree, such as an optimizer.pt beside Hub
  /// weights.
  std::vector<std::string> side_files;
  /// Other ranks' copies of the tensors, which only check() reads.
  std::vector<NamedTensor> copies;

  /// The classes and functions that the files' pickles name, sorted, whether or not the tree has kept them.
  std::vector<std::string> classes;
  /// The protocol of a torch.save file. `weights_only=True` reads 2 and 3.
  std::optional<int> pickle_protocol;

  /// The doubts that did not stop it from opening.
  std::vector<Doubt> doubts;
  /// Whether it was opened with OpenOptions::allow_partial.
  bool is_partial_allowed = false;
  /// Whether it was opened without its optimizer state, because the files leave that ambiguous.
  bool is_optimizer_left_out = false;
  /// Whether the files do not record their axes, so that OpenOptions::splits applies.
  bool is_joined_by_name = false;
  /// Whether the caller has made the root a dict of named tensors, all of which are to be written as they
  /// are.
  bool is_flat_by_request = false;
  /// Whether Origin::world_size is only the number of files found.
  bool is_world_size_counted = false;

  GroupOrder group_order = GroupOrder::unknown;
  /// For optimizer state keyed by position: each parameter's name, where the shards record it. Renaming
  /// updates these names and the buffers'.
  std::vector<std::string> parameter_names;
  /// OpenOptions::parameters.
  std::optional<ParameterGroups> given_parameters;
  /// The model's entries that are not parameters, where the shards say so.
  std::vector<std::string> buffer_names;
  /// Whether every entry that is not in `buffer_names` is known to be a parameter.
  bool lists_all_buffers = false;
  /// False where the shards have lost the order of the model's entries.
  bool keeps_model_order = true;
  std::optional<Dequantization> dequantized;
  /// The run out of whose folder the checkpoint was chosen.
  std::optional<Run> run;
  DirectoryPtr run_folder;
  /// The dtype that the model had in training, if the weights are its wider master copies.
  std::optional<DType> live_dtype;
};

void add_doubt(Checkpoint& checkpoint, Doubt::Kind kind, std::string text, Remedies remedies = {});

/// Protects the files of `other` as those of `checkpoint` are, since it too goes into the output.
void add_inputs(Checkpoint& checkpoint, const Checkpoint& other);

}  // namespace ckpt
