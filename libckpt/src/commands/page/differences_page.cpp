#include <cmath>

#include <fmt/format.h>

#include "commands/json.hpp"
#include "commands/page/pages.hpp"
#include "ops/histogram.hpp"

namespace ckpt::commands {
namespace {

/// Both sides of each changed tensor, over an interval that they share.
std::vector<Json> histograms_of_changed(const DiffReport& report, const RunOptions& run) {
  std::vector<NamedTensor> sides;
  for (const auto& [path, first, second, change] : report.tensors) {
    if (change.changed > 0) sides.insert(sides.end(), {{path, first}, {path, second}});
  }
  const std::vector<std::optional<Statistics>> statistics = statistics_of(sides, run);
  std::vector<Interval> intervals;
  for (std::size_t index = 0; index < sides.size(); index += 2) {
    const std::optional<Statistics>& first = statistics[index];
    const std::optional<Statistics>& second = statistics[index + 1];
    const Interval both =
        first && second && first->numbers > 1
            ? Interval{std::fmin(first->minimum, second->minimum), std::fmax(first->maximum, second->maximum)}
            : Interval{NAN, NAN};
    intervals.insert(intervals.end(), 2, both);
  }
  const std::vector<Histogram> histograms = histograms_of(sides, intervals, kHistogramBins, run);
  std::vector<Json> pairs;
  for (std::size_t index = 0; index < sides.size(); index += 2) {
    pairs.push_back(histograms[index].empty()
                        ? Json()
                        : histogram_json(intervals[index], {histograms[index], histograms[index + 1]}));
  }
  return pairs;
}

}  // namespace

Json differences_page(const Checkpoint& first, const Checkpoint& second, const DiffReport& report,
                      const RunOptions& run) {
  std::vector<Json> histograms = histograms_of_changed(report, run);
  Json entries = Json::array();
  for (auto next = histograms.begin(); const ComparedTensor& tensor : report.tensors) {
    Json entry = entry_json(tensor.path, tensor.first);
    entry["change"] = change_json(tensor.change);
    if (tensor.change.changed > 0) {
      entry["difference"] = difference_name(Difference::Kind::elements);
      if (Json& histogram = *next++; !histogram.is_null()) entry["histogram"] = std::move(histogram);
    }
    entries.push_back(std::move(entry));
  }
  for (const Difference& difference : report.differences) {
    if (difference.change) continue;
    entries.push_back({{"path", difference.path},
                       {"text", difference_text(difference)},
                       {"difference", difference_name(difference.kind)}});
  }
  const std::vector<std::pair<std::string, std::string>> facts = {{"A", InputSummary(first).text()},
                                                                  {"B", InputSummary(second).text()},
                                                                  {"result", conclusion_text(report)}};
  return {{"title", fmt::format("{} → {}", first.origin.name, second.origin.name)},
          {"facts", facts},
          {"entries", std::move(entries)},
          {"layers", modules_json(report)}};
}

}  // namespace ckpt::commands
