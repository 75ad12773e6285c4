#include "stream/file_plan.hpp"

#include <algorithm>

#include "base/crc.hpp"
#include "base/fail.hpp"
#include "stream/checksums.hpp"
#include "stream/tiles.hpp"
#include "tensor/oversized.hpp"
#include "tensor/source.hpp"

namespace ckpt {
namespace {

void overlay(const FilePlan::Patch& patch, std::uint64_t offset, std::span<std::byte> block) {
  const std::uint64_t begin = std::max(offset, patch.offset);
  const std::uint64_t end = std::min(offset + block.size(), patch.offset + patch.bytes.size());
  if (begin < end) std::memcpy(&block[begin - offset], &patch.bytes[begin - patch.offset], end - begin);
}

}  // namespace

void FilePlan::add_bytes(std::string_view bytes) {
  if (bytes.empty()) return;
  if (segments_.empty() || !segments_.back().literal) segments_.push_back({size_, 0, true, literals_.size()});
  segments_.back().size += bytes.size();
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

std::vector<std::uint64_t> FilePlan::tensor_offsets() const {
  std::vector<std::uint64_t> offsets(tensors_.size());
  for (const Segment& segment : segments_) {
    if (!segment.literal) offsets[segment.index] = segment.offset;
  }
  return offsets;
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

void FilePlan::will_read(std::uint64_t offset, std::uint64_t count) const {
  if (count == 0) return;
  for (auto segment = std::prev(std::ranges::upper_bound(segments_, offset, {}, &Segment::offset));
       segment != segments_.end() && segment->offset < offset + count; ++segment) {
    if (segment->literal) continue;
    const Tensor& tensor = tensors_[segment->index].tensor;
    const std::uint64_t begin = std::max(offset, segment->offset) - segment->offset;
    const std::uint64_t end = std::min(offset + count - segment->offset, segment->size);
    const std::size_t width = element_size(tensor.dtype());
    tensor.source().will_read(static_cast<std::int64_t>(begin / width),
                              static_cast<std::int64_t>((end - begin) / width));
  }
}

std::vector<FilePlan::Patch> FilePlan::patches_in(std::span<const std::uint32_t> crcs, std::uint64_t begin,
                                                  std::uint64_t end) const {
  std::vector<Patch> patches;
  auto part = std::ranges::upper_bound(patched_, begin, {}, &PatchedPart::offset);
  for (part -= part == patched_.begin() ? 0 : 1; part != patched_.end() && part->offset < end; ++part) {
    for (Patch& patch : part->patcher(crcs.subspan(part->first_tensor, part->tensors),
                                      std::max(begin, part->offset) - part->offset, end - part->offset))
      patches.push_back({part->offset + patch.offset, std::move(patch.bytes)});
  }
  return patches;
}

std::vector<std::uint32_t> FilePlan::write_blocks(ByteSink& sink, Executor& executor, bool needs_crcs) const {
  sink.reserve(size_);
  std::vector<std::uint32_t> crcs(tensors_.size());
  const auto add_crcs = [&](const std::vector<PartialCrc>& parts) {
    for (const PartialCrc& part : parts)
      crcs[part.tensor] = join_crcs(crcs[part.tensor], part.crc, part.size);
  };
  // Blocks are cut by output offset, not by tensor: every write is page-aligned and large, however small
  // the tensors are.
  const auto blocks = divide_up<std::uint64_t>(size_, block_size_);
  const auto size_of = [&](std::size_t index) {
    return std::min<std::uint64_t>(block_size_, size_ - (index * block_size_));
  };
  Lookahead lookahead(blocks, [&](std::size_t index) {
    will_read(index * block_size_, size_of(index));
    return size_of(index);
  });
  const auto write_block = [&](std::size_t index, Workspace& workspace, const Executor::InTurn& in_turn) {
    lookahead.reach(index);
    const std::uint64_t offset = index * block_size_;
    const auto block = workspace.first.take(size_of(index));
    std::vector<PartialCrc> parts = fill(offset, block, needs_crcs);
    if (in_turn) {
      in_turn([&] {
        add_crcs(parts);
        for (const Patch& patch : patches_in(crcs, offset, offset + block.size()))
          overlay(patch, offset, block);
      });
    }
    sink.write(offset, block);
    executor.advance(block.size());
    return parts;
  };

  // Waiting for the blocks before costs time, so patches come last, unless the sink cannot go back or they
  // are so many that a write for each would cost more.
  constexpr std::size_t kMostPatchesOfBlock = 16;
  if (!sink.can_rewrite() || (!patched_.empty() && tensors_.size() / kMostPatchesOfBlock > blocks)) {
    executor.run_in_turns(blocks, write_block);
    return crcs;
  }
  executor.run_and_fold(
      blocks, [&](std::size_t index, Workspace& workspace) { return write_block(index, workspace, {}); },
      [&](std::size_t /*index*/, const std::vector<PartialCrc>& parts) { add_crcs(parts); });
  for (const Patch& patch : patches_in(crcs, 0, size_)) sink.write(patch.offset, bytes_of(patch.bytes));
  return crcs;
}

}  // namespace ckpt
