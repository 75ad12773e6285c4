#include "stream/shared_blocks.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "tensor/source.hpp"

namespace ckpt {
namespace {

// Sharing less than this takes longer than copying it.
constexpr std::uint64_t kSmallestShare = 128 * kKiB;

}  // namespace

std::uint64_t padding_to_share(const Tensor& tensor, std::uint64_t offset, std::uint64_t alignment) {
  if (tensor.byte_size() < kSmallestShare) return 0;
  const Place place = tensor.source().stored_run(0).place;
  return place.file != nullptr && place.offset % alignment == 0 ? (place.offset - offset) % kSharedBlock : 0;
}

SharingSink::SharingSink(const FilePlan& plan, StagedFile& file, const Executor& executor) : file_(file) {
  const std::vector<std::uint64_t> offsets = plan.tensor_offsets();
  for (std::size_t index = 0; index < offsets.size(); ++index) {
    const NamedTensor& named = plan.tensors()[index];
    const std::uint64_t width = element_size(named.tensor.dtype());
    for (std::uint64_t done = 0; named.tensor.byte_size() - done >= kSmallestShare;) {
      executor.throw_if_cancelled();
      const StoredRun run = in_tensor(named.name, [&] {
        return named.tensor.source().stored_run(static_cast<std::int64_t>(done / width));
      });
      const std::uint64_t size = static_cast<std::uint64_t>(run.count) * width;
      share(offsets[index] + done, run.place, size);
      done += size;
    }
  }
}

void SharingSink::share(std::uint64_t offset, Place from, std::uint64_t size) {
  if (from.file == nullptr || size < kSmallestShare || from.offset % kSharedBlock != offset % kSharedBlock)
    return;
  const Range whole_blocks{divide_up(offset, kSharedBlock) * kSharedBlock,
                           (offset + size) / kSharedBlock * kSharedBlock};
  from.offset += whole_blocks.begin - offset;
  if (file_.share_blocks(whole_blocks.begin, from, whole_blocks.end - whole_blocks.begin))
    shared_.push_back(whole_blocks);
}

std::uint64_t SharingSink::shared_bytes() const {
  std::uint64_t total = 0;
  for (const Range range : shared_) total += range.end - range.begin;
  return total;
}

void SharingSink::write(std::uint64_t offset, std::span<const std::byte> bytes) {
  const std::uint64_t end = offset + bytes.size();
  auto next = std::ranges::upper_bound(shared_, offset, {}, &Range::end);
  for (std::uint64_t at = offset; at < end; at = (next++)->end) {
    const std::uint64_t stop = next == shared_.end() ? end : std::min(next->begin, end);
    if (at < stop) file_.write(at, bytes.subspan(at - offset, stop - at));
    if (stop == end) break;
  }
}

}  // namespace ckpt
