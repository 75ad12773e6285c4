#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "formats/packed/index.hpp"
#include "io/file_set.hpp"

namespace ckpt::packed {

/// The files that blocks were packed against, by their positions in Index::base_files.
class Base {
 public:
  virtual ~Base() = default;
  /// Throws if the base is missing, or is evidently a different file.
  [[nodiscard]] virtual const ByteSource& file(std::size_t position) const = 0;
  /// Throws unless the file has the recorded digest. It may have to read all of it.
  virtual void verify(std::size_t position) const = 0;
};

/// Reads a packed file's contents at any offset, from several threads at once. Make it with make_shared.
class Archive : public std::enable_shared_from_this<Archive> {
 public:
  /// `base` may be null if the index lists no base files.
  Archive(SourcePtr file, Index index, std::shared_ptr<const Base> base)
      : file_(std::move(file)), index_(std::move(index)), base_(std::move(base)) {}

  [[nodiscard]] const Index& index() const { return index_; }
  /// Their sources keep the archive alive.
  [[nodiscard]] FileSet files() const;

  /// Fills `out`, which has the block's size. Returns false if the block is damaged.
  [[nodiscard]] bool decode(const Block& block, std::span<std::byte> out) const;
  void read(const FileRecord& file, std::uint64_t offset, std::span<std::byte> out) const;

 private:
  using Decoded = std::shared_ptr<const std::string>;

  void decode_or_throw(const Block& block, std::span<std::byte> out) const;
  /// Decodes through a cache, since a read of part of a block is usually followed by reads of the rest.
  [[nodiscard]] Decoded cached(const Block& block) const;

  SourcePtr file_;
  Index index_;
  std::shared_ptr<const Base> base_;
  mutable std::mutex mutex_;
  mutable std::list<std::pair<const Block*, Decoded>> recent_;  // the latest first
};

}  // namespace ckpt::packed
