#include <algorithm>
#include <cmath>

#include "ckpt/walk.hpp"

#include "input.hpp"
#include "json.hpp"
#include "reports/inspection.hpp"

namespace ckpt::cli {
namespace {

/// A scalar, or a list of them: one row shows it.
bool is_plain(Value value) {
  const std::vector<Child> below = children(value);
  const auto is_scalar = [](const Child& child) { return child.value.kind() < Kind::tuple; };
  return below.empty() || (value.is_sequence() && std::ranges::all_of(below, is_scalar));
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
  // A summary has the tensors in the order of this walk.
  walk(inspection.checkpoint.root, [&](const Visit& at) {
    if (at.value.is(Kind::tensor) || at.value.is(Kind::storage)) {
      entries.push_back(std::move(tensors.at(next++)));
    } else if (!at.internal && is_plain(at.value)) {
      entries.push_back({{"path", at.path}, {"text", repr(at.value, kLongestValue)}});
      return false;
    }
    return true;
  });
  return {{"title", origin_text(inspection.checkpoint)},
          {"facts", facts_of(inspection, all)},
          {"entries", std::move(entries)}};
}

}  // namespace ckpt::cli
