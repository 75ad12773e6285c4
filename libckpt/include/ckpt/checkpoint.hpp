#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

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
  /// Whether this is one rank's file, opened without the folder that makes it whole.
  bool is_one_shard = false;

  /// For optimizer state keyed by position: each parameter's name, where the shards settle it.
  std::vector<std::string> parameter_names;
  /// The model's entries that are not parameters, where the shards say so.
  std::vector<std::string> buffer_names;
  /// False where the shards have lost the order of the model's entries.
  bool keeps_model_order = true;
  /// "ckz" or "zstd" if it was read out of such a file, which `files` then lists; else empty.
  std::string compression;
  /// Whether `world_size` is only a count of the files found, which neither they nor the caller confirm.
  bool world_size_is_unconfirmed = false;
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
};

/// The keys of the model's parameters, group by group, in the order that the optimizer was given them.
using ParameterGroups = std::vector<std::vector<std::string>>;

}  // namespace ckpt
