// Lossless compression of a checkpoint's files. open() reads a packed file without unpacking it, and
// docs/packing.md describes the format. These functions may be called from several threads at once.
#pragma once

#include <optional>
#include <vector>

#include "ckpt/checkpoint.hpp"
#include "ckpt/io.hpp"
#include "ckpt/location.hpp"

namespace ckpt {

constexpr int kHighestPackLevel = 19;

struct PackOptions {
  /// For pack(), the first entry is an earlier checkpoint, packed or not, and only the difference from it is
  /// stored. The other entries, and all entries for unpack(), work like OpenOptions::bases. A base that is
  /// not listed is looked up next to the packed file, under its original name.
  std::vector<Location> bases;
  /// The compression level, from 1 (the fastest) to kHighestPackLevel. unpack() ignores it.
  int level = 1;
  bool overwrite = false;
  /// Waits until the output is on the disk.
  bool sync = false;
  /// Runs the checks that need no tensor data, and writes nothing.
  bool dry_run = false;
  RunOptions run;
};

struct Packed {
  struct File {
    std::string name;  ///< The path inside the packed folder. It is empty if a single file was packed.
    std::uint64_t size = 0;
    std::string sha256;  ///< It is empty after a dry run of pack().
  };
  std::vector<File> files;
  std::uint64_t size = 0;         ///< The total size of `files` before compression.
  std::uint64_t packed_size = 0;  ///< It is 0 after a dry run of pack().
  /// How many of the original bytes are stored as a difference from the base, or are identical to it.
  std::uint64_t size_from_base = 0;
  std::vector<Note> notes;
};

/// Compresses a file, or all files below a folder, into one packed file. The output appears complete or not
/// at all.
///
/// Throws ErrorKind::not_found if the input or a base is missing, and ErrorKind::exists if the output exists
/// and `overwrite` is not set. Throws ErrorKind::bad_request if the level is out of range, the input is
/// already compressed, the output is an input, or the base has no tensor in common with the input.
Packed pack(const Location& input, const Location& output, const PackOptions& options = {});

/// Restores the original files byte for byte. Each is checked against its stored SHA-256 before the
/// output appears.
///
/// Throws ErrorKind::not_found if the input is missing, ErrorKind::exists if the output exists and
/// `overwrite` is not set, and ErrorKind::corrupt, naming the affected tensors, if the packed file is
/// damaged. It also throws if a base is missing or has changed.
Packed unpack(const Location& input, const Location& output, const PackOptions& options = {});

}  // namespace ckpt
