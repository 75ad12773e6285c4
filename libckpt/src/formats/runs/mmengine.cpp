#include "formats/runs/mmengine.hpp"

#include <algorithm>
#include <map>
#include <sstream>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "codecs/json.hpp"
#include "pytorch/milestones.hpp"
#include "tree/scalar.hpp"

namespace ckpt {
namespace {

/// Each line is a JSON object. Those of validation have the checkpoint's number as their "step", and no
/// learning rate.
void add_logged_values(const std::string& log, const std::string& metric,
                       std::map<std::int64_t, Metric>& values) {
  std::istringstream lines(log);
  for (std::string line; std::getline(lines, line);) {
    Tree tree;
    Value logged;
    // A line with NaN is not JSON, and the last one may be unfinished.
    if (line.find("\"lr\"") != std::string::npos ||
        !damage_in([&] { logged = parse_json(line, tree); }).empty() || !logged.get("step").is(Kind::integer))
      continue;
    for (const auto& [key, value] : logged.dict()) {
      std::string in_file_name = key.text();
      std::ranges::replace(in_file_name, '/', '_');
      if (const std::optional<double> number = scalar_of(value); number && in_file_name == metric)
        values[logged.at("step").as_integer()] = {key.text(), *number};
    }
  }
}

}  // namespace

std::optional<RunName> mmengine_name(const std::string& name) {
  const std::string metric = metric_in_best_name(name);
  const std::string rest = metric.empty() ? name : name.substr(fmt::format("best_{}_", metric).size());
  for (const bool counts_steps : {false, true}) {
    if (const auto numbers = match_numbers(rest, counts_steps ? "iter_#.pth" : "epoch_#.pth"))
      return RunName{metric.empty() ? RunName::Kind::numbered : RunName::Kind::best, numbers->front(),
                     counts_steps};
  }
  return std::nullopt;
}

// A checkpoint is saved before its validation, so only the log has its metric.
void add_mmengine_metrics(const Folder& folder, Value /*newest*/, Run& run) {
  if (run.best_names.size() != 1) return;
  std::map<std::int64_t, Metric> values;
  // Each start has a folder that is named for its time, so a resumed run's values come last.
  for (const std::string& start : folder.listing.folders) {
    const std::optional<Folder> logs = match_numbers(start, "#_#") ? folder.try_folder(start) : std::nullopt;
    if (logs && logs->has_folder("vis_data"))
      add_logged_values(logs->folder("vis_data").text_or_nothing("scalars.json"),
                        metric_in_best_name(run.best_names.front()), values);
  }
  for (RunEntry& entry : run.entries) {
    if (const auto found = values.find(run.number_of(entry).value_or(-1)); found != values.end())
      entry.milestone.metric = found->second;
  }
}

std::optional<std::int64_t> highest_mmengine_number(const Folder& folder, const Run& run) {
  Tree tree;
  const RunEntry* last =
      run.find(recorded_name(tree.string(trimmed(folder.text_or_nothing("last_checkpoint")))));
  if (last == nullptr) return std::nullopt;
  // A best checkpoint may be saved between two regular ones.
  const auto is_regular = [](const RunEntry& entry) { return metric_in_best_name(entry.name).empty(); };
  const auto next =
      std::find_if(run.entries.begin() + (last - run.entries.data()) + 1, run.entries.end(), is_regular);
  return next == run.entries.end() ? std::nullopt : run.number_of(*next);
}

}  // namespace ckpt
