#include "formats/runs/run_folder.hpp"

#include <algorithm>
#include <set>

#include "ckpt/roles.hpp"
#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/any_folder.hpp"
#include "formats/ranks/agreement.hpp"
#include "formats/runs/trainers.hpp"
#include "pytorch/milestones.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

struct RunFile {
  RunName name;
  RunEntry entry;
  std::string samples;
};

/// Enough of the weights to tell a copy of a checkpoint from another run's checkpoint of the same epoch.
std::string samples_of_model(Value root) {
  const std::vector<Part> parts = find_parts(root, Role::weights);
  const std::vector<NamedTensor> tensors =
      parts.empty() ? std::vector<NamedTensor>() : list_tensors(parts.front().value);
  std::string samples;
  for (std::size_t back = 0; back < tensors.size(); back = (2 * back) + 1)
    samples += sample_of(tensors[tensors.size() - 1 - back].tensor);
  return samples;
}

std::uint64_t size_of_files(const Folder& folder, int depth = 1) {
  std::uint64_t size = 0;
  for (const std::string& name : folder.listing.files) size += folder.directory->file(name)->size();
  for (const std::string& name : folder.listing.folders)
    size += depth > 0 ? size_of_files(folder.folder(name), depth - 1) : 0;
  return size;
}

class RunLister {
 public:
  RunLister(const Folder& folder, const RunTrainer& trainer, const OpenOptions& options)
      : folder_(folder),
        trainer_(trainer),
        options_({.skip_optimizer = true, .run = options.run}),
        wants_last_(options.step.value_or(RunStep()).kind == RunStep::Kind::last),
        run_({.trainer = std::string(trainer.name), .folder = folder.name()}) {}

  std::optional<Run> list() {
    if (const auto tracked = trainer_.tracked_step != nullptr ? trainer_.tracked_step(folder_) : std::nullopt)
      return list_by_tracker(*tracked);
    for (const auto* names : {&folder_.listing.files, &folder_.listing.folders}) {
      if (trainer_.numbers_folders && names == &folder_.listing.files) continue;
      for (const std::string& name : *names) {
        if (const std::optional<RunName> parsed = trainer_.read_name(name)) add(name, *parsed);
      }
    }
    // The files of ranks have numbers too, but those do not follow the epoch.
    if (!newest_ || offsets_.size() > 1 || units_.size() > 1 ||
        (files_.size() == 1 && !offsets_.empty() && !offsets_.contains(0)))
      return std::nullopt;
    run_.counts_steps = *units_.begin();
    join_copies();
    if (trainer_.add_records != nullptr) trainer_.add_records(folder_, newest_->root, run_);
    return std::move(run_);
  }

  [[nodiscard]] const std::vector<std::string>& strangers() const { return strangers_; }

 private:
  /// Opening each step of a large run would take minutes.
  Run list_by_tracker(std::int64_t tracked) {
    run_.counts_steps = true;
    for (const std::string& name : folder_.listing.folders) {
      const std::optional<std::int64_t> step = trainer_.read_name(name).value_or(RunName()).number;
      if (!step) continue;
      RunEntry& entry = run_.entries.emplace_back(RunEntry{.name = name});
      entry.milestone.step = step;
      entry.size = size_of_files(folder_.folder(name));
      entry.damage = trainer_.why_unfinished(folder_, name, *step);
    }
    const auto step_of = [](const RunEntry& entry) { return entry.milestone.step; };
    std::ranges::stable_sort(run_.entries, {}, step_of);
    if (wants_last_ && std::ranges::count(run_.entries, tracked, step_of) == 0)
      fail(ErrorKind::corrupt, folder_.name(), {{Action::choose_step, "to open another one"}},
           "the run's tracker file names step {}, but the folder does not have it", tracked);
    return std::move(run_);
  }

  void add(const std::string& name, const RunName& parsed) {
    RunFile file{parsed, {.name = name}};
    Milestone& milestone = file.entry.milestone;
    std::optional<std::int64_t>& number = parsed.counts_steps ? milestone.step : milestone.epoch;
    try {
      Checkpoint saved = folder_.has_file(name)
                             ? read_file(folder_.directory->file(name))
                             : read_folder(model_folder_in(folder_.folder(name)), options_);
      milestone = milestone_in(saved.root, name);
      if (trainer_.numbers_folders) {
        number = parsed.number;
        require_finished(name, parsed);
      }
      if (!number || *number < 0 || (trainer_.has_written != nullptr && !trainer_.has_written(saved, name))) {
        strangers_.push_back(name);
        return;
      }
      if (parsed.number) offsets_.insert(*number - *parsed.number);
      for (const FileEntry& part : saved.origin.files) file.entry.size += part.size;
      if (!trainer_.numbers_folders) file.samples = samples_of_model(saved.root);
      if (!newest_ || *number >= newest_number_) {
        newest_number_ = *number;
        newest_ = std::move(saved);
      }
    } catch (const Error& error) {
      if (is_external(error)) throw;
      file.entry.damage = describe(error, error.where());
      file.entry.size = folder_.has_file(name) ? folder_.directory->file(name)->size() : 0;
      number = parsed.number;
    }
    units_.insert(parsed.counts_steps);
    if (parsed.kind == RunName::Kind::best) run_.best_names.push_back(name);
    files_.push_back(std::move(file));
  }

  void require_finished(const std::string& name, const RunName& parsed) const {
    if (trainer_.why_unfinished == nullptr) return;
    if (const std::string why = trainer_.why_unfinished(folder_, name, parsed.number.value_or(0));
        !why.empty())
      corrupt("{}", why);
  }

  void join_copies() {
    const auto content = [this](const RunFile& file) {
      return std::tuple(run_.number_of(file.entry).value_or(INT64_MAX), file.entry.damage, file.samples);
    };
    std::ranges::stable_sort(files_, {},
                             [&](const RunFile& file) { return std::pair(content(file), file.name.kind); });
    for (std::size_t index = 0; index < files_.size(); ++index) {
      const RunEntry& entry = files_[index].entry;
      if (index == 0 || !entry.damage.empty() || content(files_[index]) != content(files_[index - 1])) {
        run_.entries.push_back(entry);
        continue;
      }
      RunEntry& first = run_.entries.back();
      first.other_names.push_back(entry.name);
      if (!first.milestone.metric) first.milestone.metric = entry.milestone.metric;
    }
  }

  const Folder& folder_;
  const RunTrainer& trainer_;
  OpenOptions options_;
  bool wants_last_;
  Run run_;
  std::vector<RunFile> files_;
  std::vector<std::string> strangers_;  // named like the run's files, but not written by its trainer
  std::set<std::int64_t> offsets_;      // from the number in a name to the one in its file
  std::set<bool> units_;
  std::optional<Checkpoint> newest_;
  std::int64_t newest_number_ = 0;
};

/// The last whole checkpoint may not be the one that the user has in mind.
void judge_last(const Folder& folder, const RunTrainer& trainer, const Run& run, Checkpoint& out) {
  warn_of_absent_files(folder, out);
  for (const RunEntry& later : std::span(run.entries).subspan(run.chosen + 1))
    out.warn(
        fmt::format("passed over {}, which may be newer but is not whole: {}", later.name, later.damage));
  const std::optional<std::int64_t> highest =
      trainer.highest_number != nullptr ? trainer.highest_number(folder, run) : std::nullopt;
  if (highest && run.number_of(run.entries[run.chosen]) > highest)
    add_doubt(out, Doubt::Kind::mixed,
              "its number is higher than that of the checkpoint which the trainer saved last, so it seems to "
              "be left from an earlier run in the same folder",
              {{Action::choose_step, "to choose a checkpoint by its number"}});
}

}  // namespace

std::optional<Checkpoint> read_run(const Folder& folder, const OpenOptions& options,
                                   const std::function<Checkpoint(const std::string&)>& open) {
  const RunTrainer* trainer = trainer_for(folder);
  if (trainer == nullptr) return std::nullopt;
  RunLister lister(folder, *trainer, options);
  std::optional<Run> run = lister.list();
  if (!run) return std::nullopt;

  const RunStep step = options.step.value_or(RunStep());
  const std::string name = in_file(folder.name(), [&] { return choose_step(*run, step); });
  Checkpoint out = open(name);
  const std::string_view which = step.kind == RunStep::Kind::last   ? "the last whole"
                                 : step.kind == RunStep::Kind::best ? "the best"
                                                                    : "a";
  out.note(fmt::format("opened {}, {} checkpoint of the run in {} ({})", name, which, folder.name(),
                       milestone_text(run->entries[run->chosen].milestone)));
  if (!lister.strangers().empty())
    out.note(fmt::format("these files are not part of the run: {}", list_some(lister.strangers())));
  if (step.kind == RunStep::Kind::last) judge_last(folder, *trainer, *run, out);
  out.provenance->is_found_inside = true;
  if (step.kind == RunStep::Kind::numbered && !run->entries[run->chosen].damage.empty())
    out.warn(fmt::format("{} may not be whole: {}", name, run->entries[run->chosen].damage));
  out.provenance->run_folder = folder.directory;
  out.provenance->run = std::move(run);
  return out;
}

}  // namespace ckpt
