#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "ckpt/checkpoint.hpp"
#include "ckpt/io.hpp"
#include "ckpt/location.hpp"
#include "ckpt/team.hpp"

namespace ckpt {

struct SaveOptions {
  std::optional<OutputFormat> format;
  /// Replaces an existing file, or the checkpoint in an existing folder. Replacing always syncs.
  bool overwrite = false;
  /// With `overwrite`: the only file that may be replaced, as Saved::version or Origin::file_version gave it.
  /// By default it is the one that is there when writing starts.
  std::optional<std::string> replaced_version;
  /// Waits until the output is on the disk.
  bool sync = false;
  /// Plans and checks everything, but writes nothing.
  bool dry_run = false;
  /// Leaves out the bytes of a storage that no tensor looks at. torch.save itself keeps them.
  bool trim_storages = true;
  /// For a Hub or DCP folder: the most bytes of tensors in one shard, unless one tensor alone is larger.
  std::uint64_t max_shard_size = 5'000'000'000;
  RunOptions run;
  /// For a folder: the processes that write it together. The bytes are the same as from one.
  std::optional<Team> team;
};

struct Saved {
  OutputFormat format = OutputFormat::torch;
  std::vector<FileEntry> files;
  std::uint64_t tensors = 0;
  /// Identifies the one file that was written, until it is changed or replaced.
  std::string version;
  /// What the format could not take.
  std::vector<Note> notes;
};

/// Writes a checkpoint in small memory. The output appears whole, with every stored CRC of its data verified,
/// or not at all. Its bytes depend on the checkpoint and the format alone. It is no more readable than
/// the input, and its optimizers are as arrange_optimizers() leaves them.
///
/// Throws ErrorKind::bad_request if `location` is one of the checkpoint's own files, and ErrorKind::ambiguous
/// if the format takes one model and there are several.
Saved save(const Checkpoint& checkpoint, const Location& location, const SaveOptions& options = {});

/// Writes one file, by default in the torch format. After a failure the sink's content means nothing.
Saved save(const Checkpoint& checkpoint, ByteSink& sink, const SaveOptions& options = {});

/// Replaces the file that the checkpoint was opened from.
/// Throws where that would lose something: for a folder, a TorchScript archive, a change of format, or a file
/// that has been replaced since.
Saved save_in_place(const Checkpoint& checkpoint, const SaveOptions& options = {});

}  // namespace ckpt
