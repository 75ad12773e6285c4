#include "extents.hpp"

#include <algorithm>
#include <limits>

namespace ckpt::remote {
namespace {

/// Somewhat more than Lookahead announces.
constexpr std::uint64_t kBudget = 168 * kMiB;
constexpr std::uint64_t kPageSize = sizeof(Extent::Page);

}  // namespace

void Extent::write(std::uint64_t offset, std::span<const std::byte> bytes) {
  for (offset -= begin; !bytes.empty();) {
    const std::size_t count = std::min<std::uint64_t>(bytes.size(), kPageSize - (offset % kPageSize));
    std::memcpy(pages.at(offset / kPageSize)->data() + (offset % kPageSize), bytes.data(), count);
    offset += count;
    bytes = bytes.subspan(count);
  }
}

void Extent::read(std::uint64_t offset, std::span<std::byte> out) const {
  for (offset -= begin; !out.empty();) {
    const std::size_t count = std::min<std::uint64_t>(out.size(), kPageSize - (offset % kPageSize));
    std::memcpy(out.data(), pages.at(offset / kPageSize)->data() + (offset % kPageSize), count);
    offset += count;
    out = out.subspan(count);
  }
}

ExtentPtr Extents::containing(std::uint64_t file, std::uint64_t offset) const {
  const auto after = by_start_.upper_bound({file, offset});
  if (after == by_start_.begin()) return nullptr;
  const ExtentPtr& extent = std::prev(after)->second->extent;
  return extent->file == file && offset < extent->end ? extent : nullptr;
}

std::uint64_t Extents::next_begin(std::uint64_t file, std::uint64_t offset) const {
  const auto after = by_start_.upper_bound({file, offset});
  return after != by_start_.end() && after->first.first == file ? after->first.second
                                                                : std::numeric_limits<std::uint64_t>::max();
}

bool Extents::make_room(std::uint64_t size, bool is_urgent) {
  for (const bool takes_any : {false, is_urgent}) {
    for (auto next = uses_.begin(); next != uses_.end() && held_ + size > kBudget;) {
      const Use& use = *next++;
      const std::uint64_t length = use.extent->end - use.extent->begin;
      // Padding is never read, and what was announced and then passed over must not stay for ever.
      const bool was_read = use.bytes_read >= length - (length / 16) && !use.is_awaited;
      const std::uint64_t patience = was_read ? 8 * kMiB : kBudget;
      const bool is_done = clock_ - use.time > patience;
      if (use.extent->is_ready && (is_done || takes_any)) drop(*use.extent);
    }
  }
  return held_ + size <= kBudget;
}

ExtentPtr Extents::add(Extent extent) {
  extent.pages.resize(divide_up(extent.end - extent.begin, kPageSize));
  for (std::unique_ptr<Extent::Page>& page : extent.pages) {
    page = spare_pages_.empty() ? std::make_unique_for_overwrite<Extent::Page>()
                                : std::move(spare_pages_.back());
    if (!spare_pages_.empty()) spare_pages_.pop_back();
  }
  held_ += extent.pages.size() * kPageSize;
  const Start start(extent.file, extent.begin);
  by_start_.emplace(start,
                    uses_.insert(uses_.end(), {std::make_shared<Extent>(std::move(extent)), 0, clock_}));
  return uses_.back().extent;
}

Extents::Use* Extents::touch(const Extent& extent) {
  const auto found = by_start_.find({extent.file, extent.begin});
  if (found == by_start_.end()) return nullptr;
  found->second->time = clock_;
  uses_.splice(uses_.end(), uses_, found->second);
  return &uses_.back();
}

void Extents::note_use(const Extent& extent, std::uint64_t bytes) {
  clock_ += bytes;
  if (Use* use = touch(extent)) {
    use->bytes_read += bytes;
    use->is_awaited = false;
  }
}

void Extents::note_announcement(const Extent& extent) {
  if (Use* use = touch(extent)) use->is_awaited = true;
}

void Extents::drop(const Extent& extent) {
  const auto found = by_start_.find({extent.file, extent.begin});
  if (found == by_start_.end() || found->second->extent.get() != &extent) return;
  const ExtentPtr& dropped = found->second->extent;
  held_ -= dropped->pages.size() * kPageSize;
  if (dropped.use_count() == 1) std::ranges::move(dropped->pages, std::back_inserter(spare_pages_));
  uses_.erase(found->second);
  by_start_.erase(found);
}

void Extents::drop_file(std::uint64_t file) {
  for (auto entry = by_start_.lower_bound({file, 0}); entry != by_start_.end() && entry->first.first == file;)
    drop(*entry++->second->extent);
  spare_pages_.clear();
}

}  // namespace ckpt::remote
