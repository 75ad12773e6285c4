#include "tree/run.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/ranges.h>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace ckpt {
namespace {

using RunEntries = std::vector<const RunEntry*>;

RunEntries entries_that(const Run& run, const std::function<bool(const RunEntry&)>& is_wanted) {
  RunEntries found;
  for (const RunEntry& entry : run.entries) {
    if (is_wanted(entry)) found.push_back(&entry);
  }
  return found;
}

bool is_whole(const RunEntry& entry) {
  return entry.damage.empty();
}

const RunEntry& recorded_best(const Run& run) {
  if (run.best_names.empty())
    bad_request(
        "this run of {} has no record of a best checkpoint, and nothing says whether a higher metric is "
        "better; choose one by its number",
        run.trainer);
  if (run.best_names.size() > 1)
    ambiguous("the run has several best checkpoints, so name one of the files: {}",
              list_some(run.best_names));
  const RunEntry* best = run.find(run.best_names.front());
  if (best == nullptr) corrupt("the run's best checkpoint, {}, is missing", run.best_names.front());
  return *best;
}

RunEntries numbered_entries(const Run& run, std::int64_t number) {
  RunEntries found = entries_that(run, [&](const RunEntry& entry) { return run.number_of(entry) == number; });
  // Lightning's names have an epoch as well as a step.
  if (found.empty() && run.counts_steps)
    found = entries_that(run, [&](const RunEntry& entry) { return entry.milestone.epoch == number; });
  if (!found.empty()) return found;
  std::vector<std::string> numbers;
  for (const RunEntry& entry : run.entries) {
    if (const std::optional<std::int64_t> own = run.number_of(entry))
      numbers.insert(numbers.begin(), std::to_string(*own));
  }
  bad_request("the run has no checkpoint of {} {}; from the newest on, it has {}",
              run.counts_steps ? "step" : "epoch", number, list_some(numbers, 12));
}

/// Two runs that wrote into one folder can leave different checkpoints with the same number.
const RunEntry& only_one_of(const Run& run, std::int64_t number) {
  RunEntries found = numbered_entries(run, number);
  if (std::ranges::any_of(found, [](const RunEntry* entry) { return is_whole(*entry); }))
    std::erase_if(found, [](const RunEntry* entry) { return !is_whole(*entry); });
  if (found.size() > 1)
    ambiguous("{} and {} both have the number {}, but hold different weights; name one of the files",
              found[0]->name, found[1]->name, number);
  return *found.front();
}

void require_count(const RunEntries& entries, std::size_t count, std::string_view kind) {
  if (entries.size() < count)
    bad_request("{} checkpoints were asked for, but the run has only {} {}", count, entries.size(), kind);
}

}  // namespace

const RunEntry* Run::find(const std::string& name) const {
  const auto found = std::ranges::find_if(entries, [&](const RunEntry& entry) {
    return entry.name == name || std::ranges::count(entry.other_names, name) > 0;
  });
  return found == entries.end() ? nullptr : &*found;
}

std::string milestone_text(const Milestone& milestone) {
  std::vector<std::string> parts;
  if (milestone.epoch) parts.push_back(fmt::format("epoch {}", *milestone.epoch));
  if (milestone.step) parts.push_back(fmt::format("step {}", *milestone.step));
  if (milestone.metric)
    parts.push_back(fmt::format("{} {:.6g}", milestone.metric->name, milestone.metric->value));
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string choose_step(Run& run, const RunStep& step) {
  const std::int64_t last = run.number_of(*entries_that(run, is_whole).back()).value_or(0);
  const RunEntry& entry = step.kind == RunStep::Kind::best
                              ? recorded_best(run)
                              : only_one_of(run, step.kind == RunStep::Kind::last ? last : step.number);
  run.chosen = static_cast<std::size_t>(&entry - run.entries.data());
  return entry.name;
}

RunEntries last_entries(const Run& run, std::size_t count) {
  RunEntries entries = entries_that(
      run, [&](const RunEntry& entry) { return is_whole(entry) && &entry <= &run.entries[run.chosen]; });
  require_count(entries, count, "whole ones");
  entries.erase(entries.begin(), entries.end() - static_cast<std::ptrdiff_t>(count));
  for (const RunEntry* entry : entries) only_one_of(run, run.number_of(*entry).value_or(0));
  return entries;
}

RunEntries best_entries(const Run& run, std::size_t count) {
  const RunEntry& best = recorded_best(run);
  if (!is_whole(best))
    corrupt(
        "the run's best checkpoint, {}, does not open, and only it shows whether a higher metric is better",
        best.name);
  const auto metric_of = [](const RunEntry* entry) {
    return entry->milestone.metric.value_or(Metric{.value = std::nan("")});
  };
  RunEntries entries = entries_that(run, [&](const RunEntry& entry) {
    return is_whole(entry) && metric_of(&entry).name == metric_of(&best).name &&
           !std::isnan(metric_of(&entry).value);
  });
  require_count(entries, count, "with a recorded metric");
  // The trainer's own choice shows whether higher is better.
  const auto [lowest, highest] =
      std::ranges::minmax(entries, {}, [&](const RunEntry* entry) { return metric_of(entry).value; });
  const double of_best = metric_of(&best).value;
  if (of_best != metric_of(lowest).value && of_best != metric_of(highest).value)
    ambiguous(
        "the run's best checkpoint, {}, has neither the highest nor the lowest metric, so the others cannot "
        "be ranked; name the files",
        best.name);
  std::ranges::stable_sort(entries, {},
                           [&](const RunEntry* entry) { return std::abs(metric_of(entry).value - of_best); });
  entries.resize(count);
  std::ranges::sort(entries);
  return entries;
}

}  // namespace ckpt
