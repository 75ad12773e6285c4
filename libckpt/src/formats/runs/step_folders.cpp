#include "formats/runs/step_folders.hpp"

#include <algorithm>

#include "architectures/model_config.hpp"
#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "pytorch/milestones.hpp"

namespace ckpt {
namespace {

constexpr const char* kTrackerFile = "latest_checkpointed_iteration.txt";

}  // namespace

std::optional<RunName> numbered_step(const std::string& name, std::string_view pattern) {
  const auto numbers = match_numbers(name, pattern);
  return numbers ? std::optional(RunName{.number = numbers->front(), .counts_steps = true}) : std::nullopt;
}

std::string why_trainer_step_is_unfinished(const Folder& run, const std::string& name,
                                           std::int64_t /*number*/) {
  const auto has_state = [&](const std::string& step) {
    const std::optional<Folder> folder =
        numbered_step(step, "checkpoint-#") ? run.try_folder(step) : std::nullopt;
    return folder && folder->has_file(kTrainerState);
  };
  // Scripts that use accelerate give their folders the same names, and write no such file.
  if (has_state(name) || std::ranges::none_of(run.listing.folders, has_state)) return {};
  return fmt::format("it has no {}, which the Trainer writes last", kTrainerState);
}

void add_trainer_records(const Folder& folder, Value /*newest*/, Run& run) {
  const auto newest = std::ranges::find_if(run.entries.rbegin(), run.entries.rend(),
                                           [](const RunEntry& entry) { return entry.damage.empty(); });
  const Folder step = folder.folder(newest->name);
  if (!step.has_file(kTrainerState)) return;
  // Like a config, the state may have Python's NaN in it. A damaged one only costs the record of the best
  // step.
  std::ignore = damage_in([&] {
    const ModelConfig state(step.text_or_nothing(kTrainerState));
    const std::string best = recorded_name(state.get("best_model_checkpoint"));
    if (best.empty()) return;
    run.best_names.push_back(best);
    const auto entry = std::ranges::find(run.entries, best, &RunEntry::name);
    if (entry != run.entries.end())
      entry->milestone.metric = Metric{"metric", state.get("best_metric").as_real()};
  });
}

std::optional<std::int64_t> step_in_tracker(const Folder& run) {
  if (!run.has_file(kTrackerFile)) return std::nullopt;
  const std::string text = run.text_or_nothing(kTrackerFile);
  const std::optional<std::int64_t> step =
      trimmed(text) == "release" ? 0 : parse_number<std::int64_t>(trimmed(text));
  if (!step)
    corrupt("{} names no step, so the last save may not have finished; name the folder of one step",
            kTrackerFile);
  return step;
}

std::string why_step_is_untracked(const Folder& run, const std::string& /*name*/, std::int64_t number) {
  const std::optional<std::int64_t> latest = step_in_tracker(run);
  return latest && number > *latest
             ? fmt::format("{} names step {} as the last one that was finished", kTrackerFile, *latest)
             : "";
}

}  // namespace ckpt
