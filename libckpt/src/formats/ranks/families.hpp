// A folder that each rank saved into has no index, so the ranks' files are recognized by their names.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/lost_ranks.hpp"

namespace ckpt {

/// Files whose names differ only in the rank.
struct Family {
  std::string before_rank;
  std::string after_rank;
  std::size_t digits = 1;  ///< For names such as rank003.pt.
  RankFiles files;
  std::optional<std::int64_t> named_count;  ///< From "world_size_N" or "of_N" in the name.

  [[nodiscard]] std::string pattern() const { return before_rank + '*' + after_rank; }
  /// The count in the name, or else the one that the highest rank implies.
  [[nodiscard]] std::int64_t count() const;
  /// The names in rank order. Throws, naming the missing file, unless there are exactly `ranks`.
  [[nodiscard]] std::vector<std::string> require_all(std::int64_t ranks) const;
  /// The same, except that a folder that is being salvaged may lack some.
  [[nodiscard]] SavedRanks saved_ranks(const Folder& folder, std::int64_t ranks, const RunOptions& run) const;
};

[[nodiscard]] std::vector<Family> find_families(const Folder& folder);

[[nodiscard]] bool is_named_for_model(std::string_view name);
[[nodiscard]] bool is_named_for_optimizer(std::string_view name);

}  // namespace ckpt
