#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/format.hpp"
#include "ckpt/io.hpp"
#include "ckpt/remedy.hpp"
#include "ckpt/value.hpp"

namespace ckpt {

/// Something that the user should be told. The library itself never prints.
struct Note {
  enum class Level : std::uint8_t { info, warning };

  Level level = Level::info;
  std::string text;
  Remedies remedies;
};

/// Where a checkpoint came from, as `ckpt inspect` shows it.
struct Origin {
  Format format = Format::memory;
  std::string name;    ///< The file or folder that was opened.
  std::string layout;  ///< A description for people, such as "DeepSpeed ZeRO stage 3".
  /// "ckz" or "zstd" if the checkpoint was read out of a compressed file, and otherwise empty.
  std::string compression;
  /// The number of ranks that saved the shards. It is not set for a checkpoint that is not sharded.
  std::optional<std::int64_t> world_size;
  /// The files that were read. For a compressed checkpoint, they are the compressed file and its bases.
  std::vector<FileEntry> files;
};

/// Private to the library.
struct Provenance;

/// A tree of values and lazy tensors, in which sharded tensors appear whole. Several threads may read one
/// Checkpoint at once, as long as none changes it.
struct Checkpoint {
  /// An empty checkpoint, whose root is None.
  Checkpoint();
  Checkpoint(Checkpoint&&) noexcept;
  Checkpoint& operator=(Checkpoint&&) noexcept;
  ~Checkpoint();

  void note(std::string text, Remedies remedies = {});
  void warn(std::string text, Remedies remedies = {});

  /// Owns all values below `root`.
  Tree tree;
  /// The object that torch.load would return.
  Value root;
  Origin origin;
  /// The `__metadata__` of a safetensors file, if it has any.
  std::map<std::string, std::string> metadata;
  /// What the library assumed or left out while it opened and changed the checkpoint.
  std::vector<Note> notes;
  std::unique_ptr<Provenance> provenance;
};

/// The keys of the model's parameters, group by group, in the order that the optimizer was given them.
using ParameterGroups = std::vector<std::vector<std::string>>;

}  // namespace ckpt
