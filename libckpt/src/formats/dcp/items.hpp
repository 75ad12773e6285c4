#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>

#include "ckpt/value.hpp"

#include "formats/dcp/metadata.hpp"
#include "formats/folder.hpp"

namespace ckpt::dcp {

/// Turns the entries of the metadata into values, from the `.distcp` files.
class Items {
 public:
  explicit Items(const Folder& folder) : folder_(folder) {}

  /// Announces the items that opening reads: values that are not tensors, the ranks' copies, and `more`.
  void announce(std::span<const Entry> entries, std::span<const Entry* const> more);

  /// A tensor's chunks are opened when first read; here it is only checked that their files are long enough.
  [[nodiscard]] Value load(const Entry& entry, Tree& tree);

  /// Reads every chunk, to find all the files that are missing, short or damaged.
  [[nodiscard]] BadShards bad_files(std::span<const Entry> entries, const RunOptions& run);

  /// The file of a chunk that load() has seen, as errors name it.
  [[nodiscard]] std::string file_name(const Chunk& chunk) const;

 private:
  class File;
  Value load_sound(const Entry& entry, Tree& tree);
  std::shared_ptr<File> file_of(const ItemPlace& location);

  const Folder& folder_;
  std::map<std::string, std::shared_ptr<File>> files_;
};

}  // namespace ckpt::dcp
