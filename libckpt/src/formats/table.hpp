// The one list of input formats. Code outside formats/ asks for a format's traits, and never for its name.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/folder.hpp"

namespace ckpt {

struct FormatTraits {
  /// Whether users read the file with torch.load, so that `weights_only=True` judges all of its pickle.
  bool is_read_by_torch_load = false;
  /// Whether its metadata is complete as it is, and is written back without additions.
  bool has_own_metadata = false;
  bool takes_tag = false;
  bool takes_sharded_by = false;
  /// What to write in its place without losing anything. Otherwise, `why_not_in_place` says what would be
  /// lost.
  std::optional<OutputFormat> rewritten_as;
  std::string_view why_not_in_place = "only a single file can be replaced in place, and this is a folder";
};

struct FileReader {
  using Read = void (*)(const SourcePtr& file, Checkpoint& out);

  bool (*recognises)(std::string_view head) = nullptr;
  /// Gets a file of which the ends are announced. Each call may read what the one before it has announced.
  void (*announce_index)(const SourcePtr& file) = nullptr;
  void (*announce_metadata)(const SourcePtr& file) = nullptr;
  void (*announce_scalars)(const SourcePtr& file) = nullptr;
  Read read = nullptr;
  Read salvage = nullptr;
  /// Only where salvaging reads the tensors.
  Read probe = nullptr;
};

struct FolderReader {
  bool (*recognises)(const Folder& folder) = nullptr;
  /// Salvages if the folder says so.
  void (*read)(const Folder& folder, const OpenOptions& options, Checkpoint& out) = nullptr;
  /// The weights alone, from a folder that is too damaged for `read`.
  std::optional<Checkpoint> (*salvage_weights)(const DirectoryPtr& folder, const OpenOptions& options,
                                               Reading reading) = nullptr;
  /// The files that belong to the checkpoint by their names, even if `read` has no need of them.
  std::vector<std::string> (*members)(const Folder& folder) = nullptr;
  /// Only where the shards are not checkpoint files by themselves.
  BadShards (*bad_shards)(const Folder& folder, const RunOptions& run) = nullptr;
  /// After `read` has failed: whether the files are separate checkpoints, which only look like this format.
  bool (*is_mistaken)(const Folder& folder) = nullptr;
};

struct InputFormat {
  Format format;
  std::string_view name;
  FormatTraits traits;
  FileReader file;
  FolderReader folder;
};

[[nodiscard]] const FormatTraits& traits_of(Format format);

/// Null if no format knows a file that starts so, or such a folder.
[[nodiscard]] const FileReader* reader_for(std::string_view head);
[[nodiscard]] const FolderReader* reader_for(const Folder& folder);

}  // namespace ckpt
