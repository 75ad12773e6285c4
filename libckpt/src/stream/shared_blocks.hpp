// Reflinks: an output that shares the input's blocks wherever it holds the same bytes at the same place in a
// block.
#pragma once

#include <cstdint>
#include <vector>

#include "io/store.hpp"
#include "stream/file_plan.hpp"

namespace ckpt {

/// The padding that lines a tensor up with its input if it would otherwise start at `offset`. It is 0 for a
/// tensor that is not worth it, or that would then not start on a multiple of `alignment`.
[[nodiscard]] std::uint64_t padding_to_share(const Tensor& tensor, std::uint64_t offset,
                                             std::uint64_t alignment);

/// Shares all that it can of the planned file at once, and then passes on only the writes of the rest. The
/// plan still reads every byte, so checksums are verified as ever.
class SharingSink final : public ByteSink {
 public:
  SharingSink(const FilePlan& plan, StagedFile& file, const Executor& executor);

  [[nodiscard]] std::uint64_t shared_bytes() const;

  /// Reserves nothing, since the room for a whole copy is what sharing saves.
  void reserve(std::uint64_t /*size*/) override {}
  void write(std::uint64_t offset, std::span<const std::byte> bytes) override;
  [[nodiscard]] bool can_rewrite() const override { return file_.can_rewrite(); }

 private:
  struct Range {
    std::uint64_t begin;
    std::uint64_t end;
  };

  void share(std::uint64_t offset, Place from, std::uint64_t size);

  StagedFile& file_;
  std::vector<Range> shared_;  // in order
};

}  // namespace ckpt
