#include "wanted_ranges.hpp"

#include <algorithm>

#include "base/bytes.hpp"

namespace ckpt::remote {

void WantedRanges::add(Range range) {
  while (range.begin < range.end) {
    if (const std::optional<Range> known = containing(range.file, range.begin)) {
      by_age_.at(ages_.at({known->file, known->begin})).is_guess = known->is_guess && range.is_guess;
      range.begin = known->end;
      continue;
    }
    Range part = range;
    if (const auto next = ages_.upper_bound({range.file, range.begin});
        next != ages_.end() && next->first.first == range.file)
      part.end = std::min(part.end, next->first.second);
    join(part);
    range.begin = part.end;
  }
}

void WantedRanges::join(Range range) {
  // Zip headers and padding lie between tensors. A larger hole may be optimizer state that nobody asked for.
  constexpr std::uint64_t kLargestHole = 2 * kKiB;
  constexpr std::uint64_t kWaveSize = 48 * kMiB;
  Age age{bytes_added_ / kWaveSize, next_turn_++};
  bytes_added_ += range.end - range.begin;
  const auto absorb = [&](std::map<Start, Age>::iterator neighbour) {
    const Range other = by_age_.at(neighbour->second);
    if (other.file != range.file || neighbour->second.wave != age.wave ||
        other.end + kLargestHole < range.begin || range.end + kLargestHole < other.begin)
      return;
    range = {range.file, std::min(range.begin, other.begin), std::max(range.end, other.end),
             range.is_guess && other.is_guess};
    age = std::min(age, neighbour->second);
    by_age_.erase(neighbour->second);
    ages_.erase(neighbour);
  };
  const auto next = ages_.upper_bound({range.file, range.begin});
  if (next != ages_.begin()) absorb(std::prev(next));
  if (next != ages_.end()) absorb(next);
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
  const Age age = ages_.extract({whole.file, whole.begin}).mapped();
  by_age_.erase(age);
  insert({whole.file, whole.begin, part.begin, whole.is_guess}, age);
  insert({whole.file, part.end, whole.end, whole.is_guess}, {age.wave, next_turn_++});
}

void WantedRanges::insert(const Range& range, Age age) {
  if (range.begin >= range.end) return;
  by_age_.emplace(age, range);
  ages_.emplace(Start(range.file, range.begin), age);
}

}  // namespace ckpt::remote
