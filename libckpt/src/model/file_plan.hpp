#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ckpt/io.hpp"
#include "ckpt/tensor.hpp"

#include "io/executor.hpp"

namespace ckpt {

/// A whole output file, settled before a byte of it is written: literal bytes and tensors, end to end.
class FilePlan {
 public:
  /// Bytes that replace planned ones once the tensors' CRCs are known.
  struct Patch {
    std::uint64_t offset = 0;
    std::string bytes;
  };
  /// Gets the CRC-32 of each tensor, in the order that they were added.
  using Patcher = std::function<std::vector<Patch>(std::span<const std::uint32_t>)>;

  void add_bytes(std::string_view bytes);
  /// The tensor's elements in row-major order. size() must be a multiple of its element size.
  void add_tensor(NamedTensor tensor);
  void set_patcher(Patcher patcher) { patcher_ = std::move(patcher); }

  [[nodiscard]] std::uint64_t size() const { return size_; }

  /// Writes the file on all threads, and verifies every stored CRC of the data used before it returns.
  void write(ByteSink& sink, Executor& executor) const;

 private:
  struct Segment {
    std::uint64_t offset;
    std::uint64_t size;
    bool literal;
    std::size_t index;  // into literals_ or tensors_
  };
  struct PartialCrc {
    std::size_t tensor;
    std::uint64_t size;
    std::uint32_t crc;
  };

  std::vector<PartialCrc> fill(std::uint64_t offset, std::span<std::byte> block) const;

  std::vector<Segment> segments_;
  std::string literals_;
  std::vector<NamedTensor> tensors_;
  Patcher patcher_;
  std::uint64_t size_ = 0;
  std::size_t block_size_ = kBlockSize;
};

}  // namespace ckpt
