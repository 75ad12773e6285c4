// Lossless compression of a checkpoint's files. open() reads a packed file in place; docs/packing.md has the
// format.
#pragma once

#include <optional>
#include <vector>

#include "ckpt/checkpoint.hpp"
#include "ckpt/io.hpp"
#include "ckpt/location.hpp"

namespace ckpt {

constexpr int kHighestPackLevel = 19;

struct PackOptions {
  /// For pack(), the first one is an earlier checkpoint, packed or not, and only the difference from it is
  /// stored. Otherwise these are as OpenOptions::bases: a base that is not listed here is looked for beside
  /// the packed file, under the name that it had.
  std::vector<Location> bases;
  /// From 1, the fastest, to kHighestPackLevel. Only for pack().
  int level = 1;
  bool overwrite = false;
  bool sync = false;
  /// Checks what it can without moving tensor bytes, and writes nothing.
  bool dry_run = false;
  RunOptions run;
};

struct Packed {
  struct File {
    std::string name;  ///< Inside the folder; empty if one file was packed.
    std::uint64_t size = 0;
    std::string sha256;  ///< Empty after a dry run of pack().
  };
  std::vector<File> files;
  std::uint64_t size = 0;         ///< Of all those files.
  std::uint64_t packed_size = 0;  ///< 0 after a dry run of pack().
  /// The bytes that are stored as a difference from the base, or not at all since it has them.
  std::uint64_t size_from_base = 0;
  std::vector<Note> notes;
};

/// Packs a file, or all files below a folder. The output appears whole or not at all.
Packed pack(const Location& input, const Location& output, const PackOptions& options = {});

/// Restores the very bytes, and checks them against their stored SHA-256 before the output appears.
/// Throws ErrorKind::corrupt for damage, naming the tensors that it touches.
Packed unpack(const Location& input, const Location& output, const PackOptions& options = {});

}  // namespace ckpt
