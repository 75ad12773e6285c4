#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/io.hpp"
#include "ckpt/value.hpp"

namespace ckpt {

/// What a checkpoint was read from. New ones are added at the end.
enum class Format : std::uint8_t {
  memory,  ///< Built by a program.
  torch_zip,
  torch_legacy,
  torch_tar,
  torchscript,
  safetensors,
  hub,
  dcp,
  deepspeed,
  rank_files,
};

/// A stable name for scripts, such as "torch-zip".
[[nodiscard]] std::string_view format_name(Format format);

/// Something that the user should be told. The library never prints.
struct Note {
  enum class Level : std::uint8_t { info, warning };
  Level level = Level::info;
  std::string text;
};

struct FileEntry {
  std::string name;
  std::uint64_t size = 0;
};

/// A reason why what was opened may not be one whole checkpoint.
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
};

/// Who decided the order of the parameters within each optimizer group.
enum class GroupOrder : std::uint8_t {
  unknown,  ///< The layout does not say.
  user,     ///< The training script did, or the caller has confirmed the order.
  wrapper,  ///< A sharding wrapper did, which lists the parameters by wrapped module.
};

struct Origin {
  Format format = Format::memory;
  std::string name;    ///< The file or folder.
  std::string layout;  ///< In words, such as "DeepSpeed ZeRO stage 3".
  std::optional<std::int64_t> world_size;
  std::vector<FileEntry> files;
  /// The classes and functions that the files' pickles name, sorted, whether or not the tree has kept them.
  std::vector<std::string> classes;
  /// Of a torch.save file. `weights_only=True` reads 2 and 3.
  std::optional<int> pickle_protocol;
  /// The doubts that did not stop it from opening.
  std::vector<Doubt> doubts;
  /// Whether it was opened with OpenOptions::allow_partial.
  bool is_partial_allowed = false;
  GroupOrder group_order = GroupOrder::unknown;

  /// For optimizer state keyed by position: each parameter's name, where the shards settle it.
  std::vector<std::string> parameter_names;
  /// The model's entries that are not parameters, where the shards say so.
  std::vector<std::string> buffer_names;
  /// False where the shards have lost the order of the model's entries.
  bool keeps_model_order = true;
  /// "ckz" or "zstd" if it was read out of such a file, which `files` then lists; else empty.
  std::string compression;
  /// The one file or the folder that was opened, after unpacking. Either is null.
  SourcePtr file;
  DirectoryPtr folder;
  /// The checkpoint files in `folder` that are no part of the tree, such as an optimizer.pt beside Hub
  /// weights.
  std::vector<std::string> side_files;
  /// Other ranks' copies of the tensors, which only check() reads.
  std::vector<NamedTensor> copies;
  /// Whether it was opened without optimizer state that its files do not settle.
  bool is_optimizer_left_out = false;
  /// Whether `world_size` is only the number of files found.
  bool is_world_size_counted = false;
  /// Identifies the file that had this name when it was opened. save_in_place() replaces no other.
  std::string file_version;
  /// Further checkpoints that went into this one. save() replaces none of their files either.
  std::vector<Origin> other_inputs;
};

/// A tree of values and lazy tensors. Shards appear as whole tensors.
struct Checkpoint {
  Tree tree;
  Value root;
  Origin origin;
  /// The text metadata of a safetensors file, if it has any.
  std::map<std::string, std::string> metadata;
  /// What was assumed or left out while opening and changing it.
  std::vector<Note> notes;

  void note(std::string text) { notes.push_back({Note::Level::info, std::move(text)}); }
  void warn(std::string text) { notes.push_back({Note::Level::warning, std::move(text)}); }
  void doubt(Doubt::Kind kind, std::string text) { origin.doubts.push_back({kind, std::move(text)}); }
};

/// The keys of the model's parameters, group by group, in the order that the optimizer was given them.
using ParameterGroups = std::vector<std::vector<std::string>>;

}  // namespace ckpt
