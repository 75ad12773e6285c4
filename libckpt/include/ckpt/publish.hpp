// Writes a model's weights as a release, with hashes and a manifest. Several threads may publish at once,
// each with a checkpoint of its own.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ckpt/checkpoint.hpp"
#include "ckpt/location.hpp"
#include "ckpt/save.hpp"
#include "ckpt/select.hpp"
#include "ckpt/summary.hpp"

namespace ckpt {

struct PublishOptions {
  /// The start of each file name. Dots become `_`, because torch.hub would mistake the "2" of "-2." for
  /// a hash.
  std::string name;
  /// The formats to write: torch, safetensors or both.
  std::vector<OutputFormat> formats = {OutputFormat::torch};
  /// The path under which to look for the weights. By default the whole checkpoint is searched.
  std::string at;
  /// Publishes the EMA (averaged) weights instead of the model's.
  bool averaged = false;
  /// `submodule` and `filter` narrow the weights down. See Selection.
  std::string submodule;
  Filter filter;
  /// If set, nothing is published unless the weights have exactly the keys and shapes of this checkpoint's
  /// model.
  const Checkpoint* like = nullptr;
  /// If set, the weights are cast to this dtype, as cast() does.
  std::optional<DType> dtype;
  /// Allows NaN and infinity in the weights, including those from a cast that overflows.
  bool allow_non_finite = false;
  /// See CheckOptions::accept_zeros.
  bool accept_zeros = false;
  /// Publishes a module's `_extra_state` even if it contains text, which may be private.
  bool keep_extra_state = false;
  /// `anywhere` and `keep_inner_modules` control how wrappers are removed. See StripOptions.
  bool anywhere = false;
  bool keep_inner_modules = false;
  /// Replaces an earlier manifest of the same name. Earlier weight files are kept, because links may still
  /// point to them.
  bool overwrite = false;
  /// Waits until the files are on the disk.
  bool sync = false;
  /// Runs the checks, but writes nothing. Published::files is then empty, because file names depend on the
  /// written bytes.
  bool dry_run = false;
  RunOptions run;
};

struct PublishedFile {
  std::string name;  ///< The file's name inside the folder.
  OutputFormat format = OutputFormat::torch;
  std::uint64_t size = 0;
  std::string sha256;
};

struct Published {
  std::vector<PublishedFile> files;
  std::string manifest;  ///< The manifest's name inside the folder.
  std::string weights_digest;
  Totals totals;
  /// See PartSummary::batch_norm_statistics.
  std::uint64_t batch_norm_statistics = 0;
  std::vector<Note> notes;
};

/// Checks a checkpoint, and writes its weights without wrappers to `folder`, which is created if necessary.
///
/// Each format gives one file, such as `NAME-<8 digits of its SHA-256>.pth`, and one line in `SHA256SUMS`.
/// The manifest is `NAME.json`. Every weight file is read back and compared before any file appears. The same
/// checkpoint and options always give the same bytes.
///
/// A release contains only the tensors, the module versions in `_metadata`, and the metadata of a safetensors
/// input. The files' permissions come from the umask, even if the input is private.
///
/// Throws as select() does, ErrorKind::corrupt if the input is damaged, and ErrorKind::unsupported if
/// its pickle names something that can run code. Throws ErrorKind::bad_request if the weights contain NaN or
/// infinity, if they are unlike the model, or if the run was saved without its frozen weights. Throws
/// ErrorKind::exists if a different manifest has this name and `overwrite` is not set.
Published publish(Checkpoint checkpoint, const Location& folder, const PublishOptions& options);

}  // namespace ckpt
