#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ckpt/io.hpp"
#include "ckpt/tensor.hpp"

#include "formats/folder.hpp"

namespace ckpt::dcp {

/// Where one item lies.
struct ItemPlace {
  std::string file;
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
  bool zstd = false;
};

struct Chunk {
  Shape origin;
  Shape shape;
  ItemPlace location;
};

/// A dict key or a list position.
using PathStep = std::variant<std::string, std::int64_t>;

/// One leaf of the saved dict: a tensor in chunks, or any other value as a single chunk without a shape.
struct Entry {
  std::string name;
  std::vector<PathStep> path;
  std::optional<DType> dtype;
  Shape shape;
  std::vector<Chunk> chunks;    ///< Without the empty ones.
  std::vector<Chunk> replicas;  ///< The copies of those chunks that higher ranks wrote.
  std::size_t ranks = 1;        ///< How many ranks' own metadata list it.
};

/// The entries of a `.metadata` file, in the order of the saved dict.
[[nodiscard]] std::vector<Entry> read_metadata(const SourcePtr& file, ClassLog& classes);

/// The entries of several ranks' own metadata files. What several of them hold comes from the first.
[[nodiscard]] std::vector<Entry> merge_metadata(const std::vector<SourcePtr>& files, ClassLog& classes);

[[nodiscard]] std::string write_metadata(std::span<const Entry> entries);

}  // namespace ckpt::dcp
