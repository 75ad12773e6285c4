#include "io/storage.hpp"

#include <algorithm>
#include <iterator>

#include "base/bytes.hpp"
#include "base/crc.hpp"
#include "base/fail.hpp"

namespace ckpt {
namespace {

// Reading one column leaves a run per row. Past this many, verify() reads the rest again instead.
constexpr std::size_t kMostRuns = 4096;

}  // namespace

Storage::Storage(SourcePtr bytes, std::optional<std::uint32_t> crc)
    : bytes_(std::move(bytes)), expected_crc_(crc) {}

void Storage::read(std::uint64_t offset, std::span<std::byte> out) const {
  bytes_->read(offset, out);
  for (const Range gap : unchecked_in({offset, out.size()}))
    record(gap.offset, {gap.size, crc_of(out.subspan(gap.offset - offset, gap.size))});
}

void Storage::record(std::uint64_t offset, CheckedRun run) const {
  const std::scoped_lock lock(mutex_);
  const auto end_of = [](auto entry) { return entry->first + entry->second.size; };
  const auto next = checked_.lower_bound(offset);
  const bool has_next = next != checked_.end();
  const bool has_previous = next != checked_.begin();
  if ((has_next && next->first < offset + run.size) || (has_previous && end_of(std::prev(next)) > offset)) {
    return;
  }
  const auto extend = [](CheckedRun& first, CheckedRun second) {
    first = {first.size + second.size, join_crcs(first.crc, second.crc, second.size)};
  };
  const bool joins_next = has_next && next->first == offset + run.size;
  if (joins_next) extend(run, next->second);
  if (has_previous && end_of(std::prev(next)) == offset) {
    extend(std::prev(next)->second, run);
  } else if (joins_next || offset == 0 || checked_.size() < kMostRuns) {
    checked_.emplace_hint(next, offset, run);
  }
  if (joins_next) checked_.erase(next);
}

std::vector<Storage::Range> Storage::unchecked_in(Range range) const {
  std::vector<Range> gaps;
  if (!expected_crc_) return gaps;
  const std::scoped_lock lock(mutex_);
  const std::uint64_t end = range.offset + range.size;
  std::uint64_t position = range.offset;
  auto run = checked_.upper_bound(position);
  if (run != checked_.begin()) --run;
  for (; run != checked_.end() && run->first < end; ++run) {
    if (run->first > position) gaps.push_back({position, run->first - position});
    position = std::max(position, run->first + run->second.size);
  }
  if (position < end) gaps.push_back({position, end - position});
  return gaps;
}

std::vector<Storage::CheckedRange> Storage::checked() const {
  const std::scoped_lock lock(mutex_);
  std::vector<CheckedRange> ranges;
  for (const auto& [offset, run] : checked_) ranges.push_back({{offset, run.size}, run.crc});
  return ranges;
}

void Storage::adopt(const CheckedRange& checked) const {
  bytes_->require_range(checked.range.offset, checked.range.size);
  if (checked.range.size > 0) record(checked.range.offset, {checked.range.size, checked.crc});
}

void Storage::verify() const {
  if (!expected_crc_) return;
  Buffer buffer;
  // One pass is enough, unless another thread's read overlapped ours and kept it from being recorded.
  for (auto gaps = unchecked(); !gaps.empty(); gaps = unchecked()) {
    for (const Range gap : gaps) {
      for (std::uint64_t done = 0; done < gap.size; done += kBlockSize) {
        read(gap.offset + done, buffer.take(std::min<std::uint64_t>(kBlockSize, gap.size - done)));
      }
    }
  }
  const std::scoped_lock lock(mutex_);
  const std::uint32_t actual = checked_.empty() ? 0 : checked_.begin()->second.crc;
  if (actual != *expected_crc_) {
    fail(ErrorKind::corrupt, name(),
         {{Action::recover, "to rescue the undamaged tensors if you have no other copy"}},
         "the data is damaged: its CRC-32 is {:08x}, but the file records {:08x}; copy the file again",
         actual, *expected_crc_);
  }
}

SourcePtr verified_bytes(const Storage& storage) {
  constexpr std::uint64_t kLargestInMemory = 16 * kMiB;
  std::string bytes(storage.size() <= kLargestInMemory ? storage.size() : 0, '\0');
  storage.read(0, writable_bytes_of(bytes));
  storage.verify();
  return bytes.size() == storage.size() ? memory_source(storage.name(), std::move(bytes)) : storage.bytes();
}

}  // namespace ckpt
