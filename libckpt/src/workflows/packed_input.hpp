// Joins a packed file to its base, which may be packed against another in turn.
#pragma once

#include <optional>

#include "ckpt/checkpoint.hpp"
#include "ckpt/pack.hpp"

#include "formats/packed/archive.hpp"

namespace ckpt {

/// The most packed files that one may depend on, each through the next.
constexpr int kLongestChain = 100;

/// The files that a base stands for: those at its path, or those packed into it.
class BaseFiles {
 public:
  /// `generation` counts the packed files that lead here.
  BaseFiles(const std::filesystem::path& path, const RunOptions& run, int generation = 1);

  [[nodiscard]] const FileSet& set() const { return set_; }
  /// All that is read from the disk for it.
  [[nodiscard]] const std::vector<FileEntry>& inputs() const { return inputs_; }
  /// A packed base has it on record. Any other is read whole.
  [[nodiscard]] Sha256::Digest sha256(const std::string& file) const;

 private:
  FileSet set_;
  std::vector<FileEntry> inputs_;
  std::map<std::string, Sha256::Digest> recorded_;
  RunOptions run_;
};

struct PackedInput {
  std::shared_ptr<const packed::Archive> archive;
  std::shared_ptr<const packed::Base> base;
  /// The packed file, and what its base reads.
  std::vector<FileEntry> inputs;
};

/// A base that is missing or wrong is no error until a block needs it.
[[nodiscard]] PackedInput open_packed(const SourcePtr& file, const std::optional<std::filesystem::path>& base,
                                      const RunOptions& run, int generation = 0);

[[nodiscard]] std::vector<FileEntry> entries_of(const FileSet& set);

[[nodiscard]] Packed describe(const packed::Index& index, std::uint64_t packed_size);

}  // namespace ckpt
