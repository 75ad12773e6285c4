#include "formats/runs/trainers.hpp"

#include <algorithm>
#include <array>

#include "base/bytes.hpp"
#include "formats/runs/mmengine.hpp"
#include "formats/runs/step_folders.hpp"
#include "io/locations.hpp"
#include "pytorch/milestones.hpp"

namespace ckpt {
namespace {

std::optional<RunName> by_epoch(const std::string& name, std::string_view numbered, std::string_view last,
                                std::string_view best = {}) {
  if (const auto numbers = match_numbers(name, numbered)) return RunName{.number = numbers->front()};
  if (name == last) return RunName{RunName::Kind::last};
  return name == best ? std::optional(RunName{RunName::Kind::best}) : std::nullopt;
}

std::optional<std::int64_t> one_after(const Run& run, const std::string& last) {
  const RunEntry* entry = run.find(last);
  const std::optional<std::int64_t> number = entry != nullptr ? run.number_of(*entry) : std::nullopt;
  return number && *number < INT64_MAX ? std::optional(*number + 1) : std::nullopt;
}

std::optional<RunName> lightning_name(const std::string& name) {
  if (!name.ends_with(".ckpt")) return std::nullopt;
  if (name.starts_with("last")) return RunName{.kind = RunName::Kind::last, .counts_steps = true};
  constexpr std::string_view kStep = "step=";
  const std::size_t at = name.find(kStep);
  const std::string rest = at == std::string::npos ? "" : name.substr(at + kStep.size());
  return RunName{.number = parse_number<std::int64_t>(rest.substr(0, rest.find_first_not_of("0123456789"))),
                 .counts_steps = true};
}

/// A folder of downloaded models has Lightning's files too, but under other names than they were saved with.
bool is_saved_by_lightning(const Checkpoint& checkpoint, const std::string& name) {
  const auto names_it = [&](Value saver) {
    return recorded_name(saver.get("best_model_path")) == name || lightning_metric(checkpoint.root, name);
  };
  return !checkpoint.root.get("pytorch-lightning_version").is_none() &&
         (name.starts_with("last") || name.find("epoch=") != std::string::npos ||
          name.find("step=") != std::string::npos ||
          std::ranges::any_of(lightning_savers(checkpoint.root), names_it));
}

void add_lightning_records(const Folder& /*folder*/, Value newest, Run& run) {
  for (const Value saver : lightning_savers(newest)) {
    // Without a monitor, the "best" is only the latest.
    const std::string best = recorded_name(saver.get("best_model_path"));
    if (saver.get("monitor").is(Kind::string) && !best.empty()) run.best_names.push_back(best);
  }
}

constexpr auto kRunTrainers = std::to_array<RunTrainer>({
    {.name = "torchvision",
     .read_name = [](const std::string& name) { return by_epoch(name, "model_#.pth", "checkpoint.pth"); },
     .highest_number = [](const Folder& /*folder*/,
                          const Run& run) { return one_after(run, "checkpoint.pth"); }},
    {.name = "timm",
     .read_name =
         [](const std::string& name) {
           return by_epoch(name, "checkpoint-#.pth.tar", "last.pth.tar", "model_best.pth.tar");
         },
     .highest_number = [](const Folder& /*folder*/,
                          const Run& run) { return one_after(run, "last.pth.tar"); }},
    {.name = "the ImageNet example",
     .read_name =
         [](const std::string& name) {
           return by_epoch(name, "checkpoint_#.pth.tar", "checkpoint.pth.tar", "model_best.pth.tar");
         },
     .highest_number = [](const Folder& /*folder*/,
                          const Run& run) { return one_after(run, "checkpoint.pth.tar"); }},
    {.name = "mmengine",
     .read_name = mmengine_name,
     .add_records = add_mmengine_metrics,
     .highest_number = highest_mmengine_number},
    {.name = "Lightning",
     .read_name = lightning_name,
     .has_written = is_saved_by_lightning,
     .add_records = add_lightning_records},
    {.name = "the transformers Trainer or accelerate",
     .read_name = [](const std::string& name) { return numbered_step(name, "checkpoint-#"); },
     .add_records = add_trainer_records,
     .numbers_folders = true,
     .why_unfinished = why_trainer_step_is_unfinished},
    {.name = "accelerate",
     .read_name =
         [](const std::string& name) {
           return numbered_step(name, name.starts_with("step") ? "step_#" : "checkpoint_#");
         },
     .numbers_folders = true},
    {.name = "torchtitan or a similar trainer",
     .read_name = [](const std::string& name) { return numbered_step(name, "step-#"); },
     .numbers_folders = true},
    {.name = "verl",
     .read_name = [](const std::string& name) { return numbered_step(name, "global_step_#"); },
     .numbers_folders = true,
     .why_unfinished = why_step_is_untracked},
    {.name = "Megatron",
     .read_name =
         [](const std::string& name) { return numbered_step(name == "release" ? "iter_0" : name, "iter_#"); },
     .has_written = [](const Checkpoint& checkpoint,
                       const std::string& /*name*/) { return checkpoint.origin.format == Format::megatron; },
     .numbers_folders = true,
     .why_unfinished = why_step_is_untracked,
     .tracked_step = step_in_tracker},
});

}  // namespace

DirectoryPtr model_folder_in(const Folder& step) {
  const bool is_of_verl =
      step.has_folder("actor") &&
      (step.has_file("data.pt") || numbered_step(base_name(step.name()), "global_step_#"));
  return is_of_verl ? step.directory->folder("actor") : step.directory;
}

const RunTrainer* trainer_for(const Folder& folder) {
  const auto names_given = [&](const RunTrainer& trainer) {
    const auto is_given = [&](const std::string& name) { return trainer.read_name(name).has_value(); };
    return (trainer.numbers_folders ? 0 : std::ranges::count_if(folder.listing.files, is_given)) +
           std::ranges::count_if(folder.listing.folders, is_given);
  };
  const RunTrainer& likeliest = *std::ranges::max_element(kRunTrainers, {}, names_given);
  return names_given(likeliest) > 0 ? &likeliest : nullptr;
}

}  // namespace ckpt
