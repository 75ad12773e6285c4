#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>

namespace ckpt::remote {

/// The ranges of many files that are still to be fetched. Neighbours are joined, and the oldest comes first.
///
/// Ranges are joined only within a wave, which is a few dozen MiB of consecutive additions. A job that takes
/// a little from each of many ranks in turn would otherwise need more requests in memory at once than fit.
class WantedRanges {
 public:
  struct Range {
    std::uint64_t file = 0;
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
    /// Whether nobody has announced any of it.
    bool is_guess = false;
  };

  void add(Range range);
  void drop_file(std::uint64_t file);

  [[nodiscard]] bool empty() const { return by_age_.empty(); }
  [[nodiscard]] const Range& oldest() const { return by_age_.begin()->second; }
  [[nodiscard]] std::optional<Range> containing(std::uint64_t file, std::uint64_t offset) const;
  /// Takes a part out of the range that contains it. What is left after it goes to the back of its wave.
  void remove(const Range& part);

 private:
  using Start = std::pair<std::uint64_t, std::uint64_t>;

  struct Age {
    std::uint64_t wave = 0;
    std::uint64_t turn = 0;
    auto operator<=>(const Age&) const = default;
  };

  /// The range must overlap no other.
  void join(Range range);
  void insert(const Range& range, Age age);

  std::map<Age, Range> by_age_;
  std::map<Start, Age> ages_;
  std::uint64_t bytes_added_ = 0;
  std::uint64_t next_turn_ = 0;
};

}  // namespace ckpt::remote
