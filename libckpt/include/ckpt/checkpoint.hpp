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

/// A message for the user. The library never prints, so the caller decides how to show it.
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
  /// "ckz", "zstd", "gzip", "tar" or "zip" if the checkpoint was read out of such a file, and otherwise
  /// empty.
  std::string compression;
  /// The number of ranks that saved the shards. It is not set for a checkpoint that is not sharded.
  std::optional<std::int64_t> world_size;
  /// The files that were read. For a compressed checkpoint, they are the compressed file and its bases.
  std::vector<FileEntry> files;
};

/// Private to the library.
struct Provenance;

/// A tree of values and lazy tensors, in which sharded tensors appear whole.
///
/// Functions that take a const Checkpoint may run on the same one from several threads at once. While a
/// function changes a Checkpoint, no other thread may use it. Its Tensors may be read from any thread.
struct Checkpoint {
  /// Creates an empty checkpoint, whose root is None.
  Checkpoint();
  Checkpoint(Checkpoint&&) noexcept;
  Checkpoint& operator=(Checkpoint&&) noexcept;
  ~Checkpoint();

  /// Adds a message with the level `info` to `notes`.
  void note(std::string text, Remedies remedies = {});
  /// Adds a message with the level `warning` to `notes`.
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

/// The state dict keys of a model's parameters, with one list for each parameter group, in the order in which
/// they were passed to the optimizer.
using ParameterGroups = std::vector<std::vector<std::string>>;

}  // namespace ckpt
