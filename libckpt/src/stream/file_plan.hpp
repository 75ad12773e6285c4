#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ckpt/io.hpp"
#include "ckpt/tensor.hpp"

#include "exec/executor.hpp"

namespace ckpt {

/// A whole output file, settled before a byte of it is written: literal bytes and tensors, end to end.
class FilePlan {
 public:
  /// Bytes that replace planned ones once the tensors' CRCs are known.
  struct Patch {
    std::uint64_t offset = 0;
    std::string bytes;
  };
  /// Gets the CRC-32 of each tensor, in the order that they were added, and returns at least the patches that
  /// overlap the bytes from `begin` to `end`. A patch may depend only on the tensors before it.
  using Patcher = std::function<std::vector<Patch>(std::span<const std::uint32_t> crcs, std::uint64_t begin,
                                                   std::uint64_t end)>;

  void add_bytes(std::string_view bytes);
  /// The tensor's elements in row-major order. size() must be a multiple of its element size.
  void add_tensor(NamedTensor tensor);
  /// For all that was added so far.
  void set_patcher(Patcher patcher) { patched_ = {{0, 0, tensors_.size(), std::move(patcher)}}; }
  /// Adds zeros up to a multiple of `alignment`.
  void pad_to(std::uint64_t alignment) {
    add_bytes(std::string((alignment - (size_ % alignment)) % alignment, '\0'));
  }
  /// Adds a whole other file. size() must be a multiple of its tensors' element sizes.
  void append(FilePlan other);

  [[nodiscard]] std::uint64_t size() const { return size_; }

  [[nodiscard]] std::span<const NamedTensor> tensors() const { return tensors_; }
  /// Where each of tensors() starts; 0 for an empty one.
  [[nodiscard]] std::vector<std::uint64_t> tensor_offsets() const;
  /// All that is not a tensor's elements, end to end.
  [[nodiscard]] std::string_view literal_bytes() const { return literals_; }

  /// Announces what writing these bytes of the file will read.
  void will_read(std::uint64_t offset, std::uint64_t count) const;

  /// Writes the file on all threads, and verifies every stored CRC of the data used before it returns.
  void write(ByteSink& sink, Executor& executor) const;
  /// The same, and returns the CRC-32 of each of tensors() as it was written.
  [[nodiscard]] std::vector<std::uint32_t> write_with_crcs(ByteSink& sink, Executor& executor) const;
  /// For one of several files that read the same storages. The caller verifies them, and announces the bytes.
  void write_unverified(ByteSink& sink, Executor& executor) const;

 private:
  struct Segment {
    std::uint64_t offset;
    std::uint64_t size;
    bool literal;
    std::size_t index;  // into literals_ or tensors_
  };
  struct PatchedPart {
    std::uint64_t offset;
    std::size_t first_tensor;
    std::size_t tensors;
    Patcher patcher;
  };
  struct PartialCrc {
    std::size_t tensor;
    std::uint64_t size;
    std::uint32_t crc;
  };

  std::vector<PartialCrc> fill(std::uint64_t offset, std::span<std::byte> block, bool needs_crcs) const;
  std::vector<Patch> patches_in(std::span<const std::uint32_t> crcs, std::uint64_t begin,
                                std::uint64_t end) const;
  std::vector<std::uint32_t> write_blocks(ByteSink& sink, Executor& executor, bool needs_crcs) const;

  std::vector<Segment> segments_;
  std::string literals_;
  std::vector<NamedTensor> tensors_;
  std::vector<PatchedPart> patched_;
  std::uint64_t size_ = 0;
  std::size_t block_size_ = kBlockSize;
};

}  // namespace ckpt
