#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <utility>

namespace ckpt::remote {

/// The ranges of many files that are still to be fetched. Neighbours are joined, and the oldest comes first.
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
  /// Takes a part out of the range that contains it. What is left after it goes to the back of the queue.
  void remove(const Range& part);

 private:
  using Start = std::pair<std::uint64_t, std::uint64_t>;

  void insert(const Range& range, std::uint64_t age);

  std::map<std::uint64_t, Range> by_age_;
  std::map<Start, std::uint64_t> ages_;
  std::uint64_t next_age_ = 0;
};

}  // namespace ckpt::remote
