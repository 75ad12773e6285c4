// The frame of a packed file: its header, and the index at its end. docs/packing.md is the specification.
#pragma once

#include <string>
#include <vector>

#include "ckpt/io.hpp"

#include "codecs/planes.hpp"
#include "codecs/sha256.hpp"

namespace ckpt::packed {

struct Block {
  enum class Kind : std::uint8_t { plain, difference, same_as_base };

  std::uint64_t offset = 0;         ///< In its file.
  std::uint64_t stored_offset = 0;  ///< In the packed file.
  std::uint64_t base_offset = 0;
  std::uint32_t size = 0;
  std::uint32_t stored_size = 0;
  std::uint32_t crc = 0;  ///< Of the original bytes.
  std::uint32_t base_file = 0;
  Kind kind = Kind::plain;
  ElementLayout layout;
};

struct FileRecord {
  std::string name;
  std::uint64_t size = 0;
  Sha256::Digest sha256{};
  std::vector<Block> blocks;  ///< None for a file of the base.
};

struct Index {
  bool is_folder = false;
  std::vector<std::string> folders;
  std::vector<FileRecord> files;
  /// The last part of the base's path when it was packed: where to look first.
  std::string base_name;
  std::vector<FileRecord> base_files;
};

[[nodiscard]] bool starts_like_packed(std::string_view head);

/// What stands before the first block.
[[nodiscard]] std::string header();
/// What stands after the last one.
[[nodiscard]] std::string index_and_trailer(const Index& index);

/// Every size, offset and name in the result has been checked.
[[nodiscard]] Index read_index(const SourcePtr& file);

}  // namespace ckpt::packed
