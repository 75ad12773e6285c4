#include "ops/outline.hpp"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include <fmt/ranges.h>

#include "ckpt/summary.hpp"
#include "ckpt/walk.hpp"

#include "base/bytes.hpp"

namespace ckpt {
namespace {

constexpr std::size_t kDeepestRow = 32;
// Two similar entries are easier to read as two rows, so folding starts at three.
constexpr std::size_t kFewestFolded = 3;
constexpr std::size_t kMostPlainRows = 100;
constexpr std::size_t kRowsOfCutLevel = 10;

/// A label with its whole-number segments taken out: "layers.3.weight" is {"layers.", ".weight"} and {3}.
struct Pattern {
  std::vector<std::string> texts = {""};
  std::vector<std::int64_t> numbers;
};

Pattern pattern_of(std::string_view label) {
  Pattern pattern;
  while (true) {
    const std::string_view segment = label.substr(0, label.find('.'));
    const std::optional<std::int64_t> number = parse_number(segment);
    if (number && *number >= 0 && std::to_string(*number) == segment) {
      pattern.numbers.push_back(*number);
      pattern.texts.emplace_back();
    } else {
      pattern.texts.back() += segment;
    }
    if (segment.size() == label.size()) return pattern;
    pattern.texts.back() += '.';
    label.remove_prefix(segment.size() + 1);
  }
}

/// "7", "{0..11}" or "{0,2,4..6}".
std::string numbers_text(const std::set<std::int64_t>& numbers) {
  if (numbers.size() == 1) return std::to_string(*numbers.begin());
  std::vector<std::string> runs;
  for (auto first = numbers.begin(); first != numbers.end();) {
    auto last = first;
    while (std::next(last) != numbers.end() && *std::next(last) - 1 == *last) ++last;
    runs.push_back(first == last ? std::to_string(*first) : fmt::format("{}..{}", *first, *last));
    first = std::next(last);
  }
  if (runs.size() > 4) runs = {runs[0], runs[1], "...", runs.back()};
  return fmt::format("{{{}}}", fmt::join(runs, ","));
}

/// Whether the value is shown in one row, as a list of plain values is, with no rows for its children.
bool is_leaf(Value value) {
  if (value.kind() < Kind::tuple || value.is(Kind::tensor)) return true;
  if (value.kind() > Kind::frozenset) return false;
  return std::ranges::all_of(value.items(), [](Value item) { return item.kind() < Kind::tuple; });
}

/// Returns the same text for two values whose rows would look the same.
std::string likeness(Value value, int depth = 0) {
  if (is_leaf(value)) return repr(value, 200);
  if (depth == 2) return fmt::format("{}", value.identity());
  std::string text = value.is(Kind::object) ? repr(value) : std::string(kind_name(value.kind()));
  for (const Child& child : children(value))
    text += fmt::format("/{}={}", child.label, likeness(child.value, depth + 1));
  return std::to_string(std::hash<std::string>()(text));
}

/// Most entries are tensors, which need no formatting to be told apart.
void append_likeness(std::string& key, Value value) {
  if (!value.is(Kind::tensor)) {
    key.append("\n").append(likeness(value));
    return;
  }
  key.append("\r").append(dtype_name(value.tensor().dtype()));
  for (const std::int64_t size : value.tensor().shape()) append<std::int64_t>(key, size);
}

struct Fold {
  std::vector<std::size_t> members;
  std::vector<std::string> texts;
  std::vector<std::set<std::int64_t>> numbers;

  std::string label() const {
    std::string text = texts.front();
    for (std::size_t index = 0; index < numbers.size(); ++index)
      text += numbers_text(numbers[index]) + texts[index + 1];
    return text;
  }
};

std::vector<OutlineRow> folded_rows(const std::vector<Child>& entries, std::size_t depth) {
  std::unordered_map<std::string, Fold> folds;
  std::vector<const Fold*> fold_of(entries.size());
  std::string key;
  for (std::size_t index = 0; index < entries.size(); ++index) {
    Pattern pattern = pattern_of(entries[index].label);
    if (pattern.numbers.empty()) continue;
    key.clear();
    for (const std::string& text : pattern.texts) key.append(text).append("\t");
    append_likeness(key, entries[index].value);
    Fold& fold = folds[key];
    fold.members.push_back(index);
    fold.numbers.resize(pattern.numbers.size());
    for (std::size_t at = 0; at < pattern.numbers.size(); ++at)
      fold.numbers[at].insert(fold.numbers[at].end(), pattern.numbers[at]);
    fold.texts = std::move(pattern.texts);
    fold_of[index] = &fold;
  }
  std::vector<OutlineRow> rows;
  for (std::size_t index = 0; index < entries.size(); ++index) {
    const Fold* fold = fold_of[index];
    if (fold == nullptr || fold->members.size() < kFewestFolded) {
      rows.push_back({depth, entries[index].label, entries[index].value});
    } else if (fold->members.front() == index) {
      rows.push_back({depth, fold->label(), entries[index].value, fold->members.size()});
    }
  }
  return rows;
}

bool has_tensor(Value value) {
  bool found = value.is(Kind::tensor);
  if (!is_leaf(value))
    walk(value, [&](const Visit& at) {
      found = found || at.value.is(Kind::tensor);
      return !found;
    });
  return found;
}

/// A vocabulary or a log would push all that matters off the screen.
void cut_rows_without_tensors(std::vector<OutlineRow>& level, std::size_t most) {
  if (level.size() <= most) return;
  std::vector<OutlineRow> kept;
  std::size_t plain = 0;
  for (const OutlineRow& row : level) {
    if (has_tensor(row.value) || ++plain <= kRowsOfCutLevel) kept.push_back(row);
  }
  if (plain <= most) return;
  kept.push_back({.depth = level.front().depth, .omitted = plain - kRowsOfCutLevel});
  level = std::move(kept);
}

class Outliner {
 public:
  explicit Outliner(bool fold) : fold_(fold) {}

  void add_below(Value parent, std::size_t depth) {
    if (is_leaf(parent) || depth == kDeepestRow || !entered_.insert(parent.identity()).second) return;
    std::vector<Child> entries = children(parent);
    std::erase_if(entries, [](const Child& child) { return child.internal; });
    std::vector<OutlineRow> level;
    if (fold_) {
      level = folded_rows(entries, depth);
      cut_rows_without_tensors(level, kMostPlainRows);
    } else {
      for (Child& entry : entries) level.push_back({depth, std::move(entry.label), entry.value});
    }
    const std::size_t first = rows.size();
    for (OutlineRow& row : level) add_below(rows.emplace_back(std::move(row)).value, depth + 1);
    // Many short containers add up to a long one.
    if (const std::size_t added = rows.size() - first;
        fold_ && added > 3 * kMostPlainRows && !has_tensor(parent)) {
      rows.resize(first + kRowsOfCutLevel);
      rows.push_back({.depth = depth, .omitted = added - kRowsOfCutLevel});
    }
  }

  std::vector<OutlineRow> rows;

 private:
  bool fold_;
  std::unordered_set<const void*> entered_;
};

}  // namespace

std::vector<OutlineRow> outline(Value root, bool fold) {
  Outliner outliner(fold);
  outliner.add_below(root, 0);
  if (outliner.rows.empty()) return {{0, "/", root}};
  return std::move(outliner.rows);
}

}  // namespace ckpt
