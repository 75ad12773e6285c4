#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "ckpt/walk.hpp"

#include "commands/facts.hpp"
#include "commands/json.hpp"
#include "commands/page/pages.hpp"
#include "ops/histogram.hpp"
#include "tree/paths.hpp"

namespace ckpt::commands {
namespace {

/// A list of scalars is shown in one row.
bool is_flat_list(Value value) {
  return value.is_sequence() &&
         std::ranges::all_of(value.items(), [](Value item) { return item.kind() < Kind::tuple; });
}

std::vector<Json> tensor_entries(const Inspection& inspection, const RunOptions& run) {
  std::vector<Interval> intervals;
  for (const std::optional<Statistics>& numbers : inspection.statistics) {
    const bool has_spread = numbers && numbers->numbers > 1;
    intervals.push_back(has_spread ? Interval{numbers->minimum, numbers->maximum} : Interval{NAN, NAN});
  }
  const std::vector<Histogram> histograms =
      histograms_of(inspection.tensors(), intervals, kHistogramBins, run);

  std::vector<Json> entries;
  for (std::size_t index = 0; index < histograms.size(); ++index) {
    const TensorSummary& tensor = inspection.summary.tensors[index];
    Json& entry = entries.emplace_back(entry_json(tensor.path, tensor.tensor));
    if (tensor.tied_to) entry["tied_to"] = *tensor.tied_to;
    if (const std::optional<Statistics>& numbers = inspection.statistics[index])
      entry["stats"] = statistics_json(*numbers);
    if (!histograms[index].empty())
      entry["histogram"] = histogram_json(intervals[index], {histograms[index]});
  }
  return entries;
}

}  // namespace

Json inspection_page(const Inspection& inspection, bool all, const RunOptions& run) {
  constexpr std::size_t kLongestValue = 200;
  std::vector<Json> tensors = tensor_entries(inspection, run);
  Json entries = Json::array();
  std::size_t next = 0;
  std::unordered_map<const void*, std::string> first_paths;
  // A summary has the tensors in the order of this walk.
  walk(inspection.checkpoint.root, [&](const Visit& at) {
    const auto add_text = [&](const std::string& text) {
      entries.push_back({{"path", at.path}, {"text", text}});
    };
    if (at.value.is(Kind::tensor) || at.value.is(Kind::storage)) {
      entries.push_back(std::move(tensors.at(next++)));
    } else if (at.internal) {
      return true;
    } else if (is_flat_list(at.value) || std::ranges::all_of(children(at.value), &Child::internal)) {
      add_text(repr(at.value, kLongestValue));
    } else if (const auto [first, is_new] = first_paths.emplace(at.value.identity(), at.path); !is_new) {
      add_text("the same as " + path_text(first->second));
    }
    return !is_flat_list(at.value);
  });
  Json facts = Json::array();
  for (const Fact& fact : facts_of(inspection, all)) facts.push_back(Json::array({fact.heading, fact.text}));
  return {{"title", InputSummary(inspection.checkpoint).text()},
          {"facts", facts},
          {"entries", std::move(entries)}};
}

}  // namespace ckpt::commands
