// Writes checkpoints. These functions do not change the checkpoint, so threads may share it.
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
  /// The output format. By default, a name that ends in `.safetensors` selects safetensors, and any other
  /// name selects torch.save.
  std::optional<OutputFormat> format;
  /// Replaces an existing file, or the checkpoint in an existing folder. Replacing implies `sync`.
  bool overwrite = false;
  /// Limits `overwrite` to the version of the file that an earlier Saved::version identifies. By default,
  /// only the file that exists when the call starts may be replaced.
  std::optional<std::string> replaced_version;
  /// Waits until the output is on the disk.
  bool sync = false;
  /// Plans and checks everything, but writes nothing.
  bool dry_run = false;
  /// Leaves out the parts of a storage that no tensor uses. torch.save itself keeps them.
  bool trim_storages = true;
  /// The most bytes of tensor data in one shard of a Hub or DCP folder, unless a single tensor is larger.
  std::uint64_t max_shard_size = 5'000'000'000;
  RunOptions run;
  /// The processes that write a folder together. The output is the same as from a single process.
  std::optional<Team> team;
  /// Shares blocks with the input instead of copying them, as XFS and Btrfs can. The output must be one local
  /// file. It is padded to line up with the input, so its hash differs from that of an ordinary copy.
  bool reflink = false;
};

struct Saved {
  OutputFormat format = OutputFormat::torch;
  std::vector<FileEntry> files;
  std::uint64_t tensors = 0;
  /// For a single file, a token that identifies it until it is changed or replaced. A later save can pass it
  /// as SaveOptions::replaced_version.
  std::string version;
  /// Messages for the user, such as what the format could not store.
  std::vector<Note> notes;
};

/// Writes a checkpoint to a file or a Hub folder. Tensors are streamed, so memory use does not grow with
/// their size.
///
/// The output appears complete, and only after the stored CRCs of its data were verified; a failure leaves
/// any old output as it was. The same checkpoint and options always give the same bytes. The output's
/// permissions are no wider than the input's. Optimizer state is written as arrange_optimizers() would
/// leave it.
///
/// Throws ErrorKind::exists if the output exists and `overwrite` is not set, ErrorKind::not_found if its
/// parent folder is missing, and ErrorKind::bad_request if it is one of the checkpoint's own files. Throws
/// ErrorKind::ambiguous if the format stores one model and the checkpoint has several, ErrorKind::unsupported
/// if the format cannot store the weights, and ErrorKind::corrupt if a stored CRC is wrong. Throws
/// ErrorKind::io if a write fails, or if another program changes the output in the meantime.
Saved save(const Checkpoint& checkpoint, const Location& location, const SaveOptions& options = {});

/// Writes a checkpoint as one file to your own sink, by default in the torch.save format. If it throws,
/// discard what the sink received.
///
/// Throws ErrorKind::bad_request for the Hub format, which is a folder, and otherwise like the
/// first overload.
Saved save(const Checkpoint& checkpoint, ByteSink& sink, const SaveOptions& options = {});

/// Replaces the file that the checkpoint was opened from, in the same format.
///
/// Throws ErrorKind::bad_request if the input is a folder, a TorchScript archive, a compressed file or a
/// symbolic link, or if `format` differs from the input's. Throws ErrorKind::io if the file has changed since
/// it was opened, and otherwise as save() does.
Saved save_in_place(const Checkpoint& checkpoint, const SaveOptions& options = {});

}  // namespace ckpt
