#include "stream/file_plan.hpp"

#include <algorithm>

#include "base/crc.hpp"
#include "base/fail.hpp"
#include "stream/checksums.hpp"
#include "stream/tiles.hpp"
#include "tensor/oversized.hpp"

namespace ckpt {

void FilePlan::add_bytes(std::string_view bytes) {
  if (bytes.empty()) return;
  segments_.push_back({size_, bytes.size(), true, literals_.size()});
  literals_ += bytes;
  size_ += bytes.size();
}

void FilePlan::add_tensor(NamedTensor tensor) {
  const std::uint64_t size = tensor.tensor.byte_size();
  if (size > kBlockSize) in_tensor(tensor.name, [&] { require_not_oversized(tensor.tensor); });
  if (size > 0) segments_.push_back({size_, size, false, tensors_.size()});
  if (size > block_size_) block_size_ = std::max(block_size_, tile_size(tensor.tensor));
  size_ = checked_add(size_, size);
  tensors_.push_back(std::move(tensor));
}

void FilePlan::append(FilePlan other) {
  for (Segment segment : other.segments_) {
    segment.offset += size_;
    segment.index += segment.literal ? literals_.size() : tensors_.size();
    segments_.push_back(segment);
  }
  for (PatchedPart& part : other.patched_) {
    part.offset += size_;
    part.first_tensor += tensors_.size();
    patched_.push_back(std::move(part));
  }
  literals_ += other.literals_;
  std::ranges::move(other.tensors_, std::back_inserter(tensors_));
  block_size_ = std::max(block_size_, other.block_size_);
  size_ = checked_add(size_, other.size_);
}

std::vector<FilePlan::PartialCrc> FilePlan::fill(std::uint64_t offset, std::span<std::byte> block,
                                                 bool needs_crcs) const {
  std::vector<PartialCrc> crcs;
  auto segment = std::prev(std::ranges::upper_bound(segments_, offset, {}, &Segment::offset));
  for (; !block.empty(); ++segment) {
    const std::uint64_t skipped = offset - segment->offset;
    const std::span<std::byte> part =
        block.first(std::min<std::uint64_t>(block.size(), segment->size - skipped));
    if (segment->literal) {
      std::memcpy(part.data(), literals_.data() + segment->index + skipped, part.size());
    } else {
      const NamedTensor& named = tensors_[segment->index];
      const auto first = static_cast<std::int64_t>(skipped / element_size(named.tensor.dtype()));
      in_tensor(named.name, [&] { named.tensor.read(first, part); });
      if (needs_crcs) crcs.push_back({segment->index, part.size(), crc_of(part)});
    }
    offset += part.size();
    block = block.subspan(part.size());
  }
  return crcs;
}

void FilePlan::write(ByteSink& sink, Executor& executor) const {
  executor.expect(size_);
  write_unverified(sink, executor);
  verify_checksums(executor, tensors_);
  executor.throw_if_cancelled();
}

std::vector<std::uint32_t> FilePlan::write_with_crcs(ByteSink& sink, Executor& executor) const {
  executor.expect(size_);
  std::vector<std::uint32_t> crcs = write_blocks(sink, executor, /*needs_crcs=*/true);
  verify_checksums(executor, tensors_);
  return crcs;
}

void FilePlan::write_unverified(ByteSink& sink, Executor& executor) const {
  write_blocks(sink, executor, /*needs_crcs=*/!patched_.empty());
}

std::vector<std::uint32_t> FilePlan::write_blocks(ByteSink& sink, Executor& executor, bool needs_crcs) const {
  sink.reserve(size_);
  std::vector<std::uint32_t> crcs(tensors_.size());
  // Blocks are cut by output offset, not by tensor: every write is page-aligned and large, however small
  // the tensors are.
  executor.run_and_fold(
      divide_up<std::uint64_t>(size_, block_size_),
      [&](std::size_t index, Workspace& workspace) {
        const std::uint64_t offset = index * block_size_;
        const auto block = workspace.first.take(std::min<std::uint64_t>(block_size_, size_ - offset));
        std::vector<PartialCrc> parts = fill(offset, block, needs_crcs);
        sink.write(offset, block);
        executor.advance(block.size());
        return parts;
      },
      [&](std::size_t /*index*/, const std::vector<PartialCrc>& parts) {
        for (const PartialCrc& part : parts)
          crcs[part.tensor] = join_crcs(crcs[part.tensor], part.crc, part.size);
      });
  for (const PatchedPart& part : patched_) {
    for (const Patch& patch : part.patcher(std::span(crcs).subspan(part.first_tensor, part.tensors)))
      sink.write(part.offset + patch.offset, bytes_of(patch.bytes));
  }
  return crcs;
}

}  // namespace ckpt
