#include <algorithm>
#include <cctype>
#include <numeric>
#include <vector>

#include "base/text.hpp"

namespace ckpt {
namespace {

constexpr std::size_t kLongestWord = 256;

/// Case and the choice of separator are no slips worth counting.
std::string folded(std::string_view word) {
  std::string result;
  for (const char letter : word) {
    const bool separates = letter == '_' || letter == '.' || letter == '/';
    result += separates ? '-' : static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return result;
}

/// The fewest letters to add, drop, change or swap with a neighbour.
std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<std::size_t> above = row;
  std::vector<std::size_t> two_above = row;
  for (std::size_t i = 1; i <= from.size(); ++i) {
    two_above.swap(above);
    above.swap(row);
    row[0] = i;
    for (std::size_t j = 1; j <= to.size(); ++j) {
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1])
        row[j] = std::min(row[j], two_above[j - 2] + 1);
    }
  }
  return row.back();
}

/// As "strip" is of "strip-prefix", and "fc.weight" of "module.fc.weight".
bool is_start_or_end(std::string_view part, std::string_view whole) {
  return part.size() >= 3 && (whole.starts_with(part) || whole.ends_with(part));
}

}  // namespace

std::optional<std::string> nearest(std::string_view word, std::span<const std::string> candidates) {
  if (word.size() > kLongestWord) return std::nullopt;
  const std::string typed = folded(word);
  const std::size_t most_slips = (typed.size() + 1) / 3;
  std::optional<std::string> best;
  std::size_t best_distance = SIZE_MAX;
  for (const std::string& candidate : candidates) {
    if (candidate.size() > kLongestWord) continue;
    const std::string other = folded(candidate);
    const std::size_t distance = edit_distance(typed, other);
    const bool is_near =
        distance <= most_slips || is_start_or_end(typed, other) || is_start_or_end(other, typed);
    if (!is_near || distance >= best_distance) continue;
    best = candidate;
    best_distance = distance;
  }
  return best;
}

}  // namespace ckpt
