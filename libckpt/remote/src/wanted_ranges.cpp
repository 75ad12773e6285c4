#include "wanted_ranges.hpp"

#include <algorithm>

#include "base/bytes.hpp"

namespace ckpt::remote {

void WantedRanges::add(Range range) {
  // Zip headers and padding lie between tensors. A larger hole may be optimizer state that nobody asked for.
  constexpr std::uint64_t kLargestHole = 2 * kKiB;
  std::uint64_t age = next_age_++;
  auto after = ages_.upper_bound({range.file, range.end + kLargestHole});
  while (after != ages_.begin()) {
    const auto neighbour = std::prev(after);
    const Range other = by_age_.at(neighbour->second);
    if (other.file != range.file || other.end + kLargestHole < range.begin) break;
    range = {range.file, std::min(range.begin, other.begin), std::max(range.end, other.end),
             range.is_guess && other.is_guess};
    age = std::min(age, neighbour->second);
    by_age_.erase(neighbour->second);
    ages_.erase(neighbour);
  }
  insert(range, age);
}

void WantedRanges::drop_file(std::uint64_t file) {
  for (auto entry = ages_.lower_bound({file, 0}); entry != ages_.end() && entry->first.first == file;
       entry = ages_.erase(entry))
    by_age_.erase(entry->second);
}

std::optional<WantedRanges::Range> WantedRanges::containing(std::uint64_t file, std::uint64_t offset) const {
  const auto after = ages_.upper_bound({file, offset});
  if (after == ages_.begin()) return std::nullopt;
  const Range& range = by_age_.at(std::prev(after)->second);
  return range.file == file && offset < range.end ? std::optional(range) : std::nullopt;
}

void WantedRanges::remove(const Range& part) {
  const Range whole = containing(part.file, part.begin).value();
  const std::uint64_t age = ages_.extract({whole.file, whole.begin}).mapped();
  by_age_.erase(age);
  insert({whole.file, whole.begin, part.begin, whole.is_guess}, age);
  insert({whole.file, part.end, whole.end, whole.is_guess}, next_age_++);
}

void WantedRanges::insert(const Range& range, std::uint64_t age) {
  if (range.begin >= range.end) return;
  by_age_.emplace(age, range);
  ages_.emplace(Start(range.file, range.begin), age);
}

}  // namespace ckpt::remote
