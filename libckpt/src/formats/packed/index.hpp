// The frame of a packed file: all that surrounds the stored blocks. docs/packing.md is the specification.
#pragma once

#include <optional>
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

/// What stands before the first block. It needs only the names and the sizes of the index's files.
[[nodiscard]] std::string header_and_contents(const Index& index);
/// What stands before each block, so that the block can be found and verified without the index.
[[nodiscard]] std::string block_header(const Block& block);
constexpr std::size_t kLongestBlockHeader = 31;
/// What stands after the last block.
[[nodiscard]] std::string index_and_trailer(const Index& index);

/// Every size, offset and name in the result has been checked.
[[nodiscard]] Index read_index(const SourcePtr& file);

/// Rebuilds a missing or damaged index from the blocks' own headers, reading no further than `most_bytes`.
/// Each file ends with its last whole block, and has no digest. Nullopt for version 1, which has no such
/// headers.
[[nodiscard]] std::optional<Index> rebuild_index(const SourcePtr& file, std::uint64_t most_bytes);

}  // namespace ckpt::packed
