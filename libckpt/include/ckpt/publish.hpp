#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ckpt/checkpoint.hpp"
#include "ckpt/location.hpp"
#include "ckpt/save.hpp"
#include "ckpt/summary.hpp"

namespace ckpt {

struct PublishOptions {
  /// The start of the files' names. Dots become `_`, since torch.hub takes "-2." for a hash.
  std::string name;
  /// Torch, safetensors or both.
  std::vector<OutputFormat> formats = {OutputFormat::torch};
  /// Where to look for the weights, if not in the whole checkpoint.
  std::string at;
  /// Takes the averaged copy of the weights.
  bool averaged = false;
  std::optional<DType> dtype;
  /// Publishes NaN and infinity, also where the cast overflows.
  bool allow_non_finite = false;
  /// As in CheckOptions.
  bool accept_zeros = false;
  /// Publishes a module's `_extra_state` even if it holds text, which may be private.
  bool keep_extra_state = false;
  /// As in StripOptions.
  bool anywhere = false;
  bool keep_inner_modules = false;
  /// Replaces an earlier manifest of this name. Earlier weight files stay, since links to them may be about.
  bool overwrite = false;
  /// Waits until the files are on the disk.
  bool sync = false;
  /// Checks everything, but writes nothing and so cannot name the files.
  bool dry_run = false;
  RunOptions run;
};

struct PublishedFile {
  std::string name;  ///< Inside the folder.
  OutputFormat format = OutputFormat::torch;
  std::uint64_t size = 0;
  std::string sha256;
};

struct Published {
  std::vector<PublishedFile> files;
  std::string manifest;  ///< Its name inside the folder.
  std::string weights_digest;
  Totals totals;
  std::vector<Note> notes;
};

/// Checks a checkpoint, and writes its weights without wrappers as `NAME-<8 digits of the SHA-256>.pth`, with
/// `NAME.json` and a line in `SHA256SUMS`. Each file is read back and compared before any appears. The same
/// checkpoint and options give the same bytes. The folder is made if need be.
///
/// A release holds its tensors' names, shapes and values, the versions in `_metadata`, and the metadata of a
/// safetensors input. It is as readable as the umask allows, whatever the input is.
///
/// Throws for a run that lacks its frozen weights, for damage, for a class that runs code, and for NaN or
/// infinity in the weights.
Published publish(Checkpoint checkpoint, const Location& folder, const PublishOptions& options);

}  // namespace ckpt
