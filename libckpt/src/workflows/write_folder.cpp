#include "workflows/write_folder.hpp"

#include <algorithm>
#include <iterator>

#include "io/fail.hpp"
#include "io/staging.hpp"
#include "model/checksums.hpp"
#include "model/rank_loads.hpp"
#include "workflows/shared_stage.hpp"

namespace ckpt {
namespace {

namespace fs = std::filesystem;

class FolderWriter {
 public:
  FolderWriter(const FolderPlan& plan, const FolderTarget& target, const SaveOptions& options)
      : plan_(plan),
        target_(target),
        options_(options),
        executor_(options.run),
        sync_(options.sync || target.exists) {}

  void write_alone() {
    StagedFolder staged(target_.path);
    std::vector<const PlannedFile*> all;
    for (const PlannedFile& file : data_files()) all.push_back(&file);
    for_each_file(all, [&](const PlannedFile& file, Executor& executor) {
      write(file, staged.temporary_path(), executor);
    });
    verify_checksums(executor_, plan_.sources);
    finish(staged);
  }

  void write_in_team(const Team& team, const Origin& input, Division division) {
    SharedStage stage(target_.path, plan_, team,
                      division == Division::by_size ? job_digest(plan_, input, team) : "");
    std::vector<const PlannedFile*> own = share_of(team, division);
    std::erase_if(own, [&](const PlannedFile* file) { return stage.is_finished(*file, executor_); });
    for_each_file(own, [&](const PlannedFile& file, Executor& executor) {
      write(file, stage.folder(), executor);
      stage.mark_finished(file, executor);
    });
    try {
      if (division == Division::by_size) {
        verify_together(plan_.sources, team, options_.run);
      } else {
        verify_own_sources(own, team);
      }
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::corrupt) stage.disown();
      throw;
    }
    if (team.rank == 0) {
      StagedFolder staged(target_.path, stage.folder());
      finish(staged);
      stage.remove();
    }
    team.exchange({});
  }

 private:
  [[nodiscard]] bool has_index() const { return plan_.files.back().plan.tensors().empty(); }
  [[nodiscard]] std::span<const PlannedFile> data_files() const {
    return std::span(plan_.files).first(plan_.files.size() - (has_index() ? 1 : 0));
  }

  [[nodiscard]] std::vector<const PlannedFile*> share_of(const Team& team, Division division) const {
    std::vector<const PlannedFile*> own;
    RankLoads loads(static_cast<std::size_t>(team.size));
    for (const PlannedFile& file : data_files()) {
      const auto least =
          static_cast<std::int64_t>(loads.give(static_cast<std::int64_t>(file.plan.size())).rank);
      if (team.rank == (division == Division::by_rank ? file.rank : least)) own.push_back(&file);
    }
    return own;
  }

  /// A large file gets all threads. Small ones get a thread each, since creating them takes as long as
  /// filling them.
  void for_each_file(std::vector<const PlannedFile*> files,
                     const std::function<void(const PlannedFile&, Executor&)>& work) {
    for (const PlannedFile* file : files) executor_.expect(file->plan.size());
    const auto small = std::ranges::stable_partition(
        files, [](const PlannedFile* file) { return file->plan.size() > 64 * kMiB; });
    for (const PlannedFile* file : std::span(files.begin(), small.begin())) work(*file, executor_);
    executor_.run(small.size(), [&](std::size_t index, Workspace& /*workspace*/) {
      const PlannedFile& file = *std::span(small)[index];
      Executor one_thread({.threads = 1, .cancel = options_.run.cancel});
      work(file, one_thread);
      executor_.advance(file.plan.size());
    });
  }

  void write(const PlannedFile& file, const fs::path& folder, Executor& executor) const {
    const fs::path path = folder / file.name;
    create_folders(path.parent_path());
    write_as(file.plan, path, executor);
    if (file.alias.empty()) return;
    std::error_code no_links;
    fs::create_hard_link(path, folder / file.alias, no_links);
    if (no_links) write_as(file.plan, folder / file.alias, executor);
  }

  void write_as(const FilePlan& plan, const fs::path& path, Executor& executor) const {
    StagedFile sink(path, true, sync_, target_.access);
    plan.write_unverified(sink, executor);
    sink.commit();
  }

  /// Ranks that hold shards have no storages in common, so each verifies its own and tells the others.
  void verify_own_sources(std::span<const PlannedFile* const> files, const Team& team) {
    std::vector<NamedTensor> tensors;
    for (const PlannedFile* file : files)
      std::ranges::copy(file->plan.tensors(), std::back_inserter(tensors));
    const std::vector<std::string> damage =
        team.exchange(damage_in([&] { verify_checksums(executor_, tensors); }));
    for (std::size_t rank = 0; rank < damage.size(); ++rank) {
      if (!damage[rank].empty()) corrupt("rank {}: {}", rank, damage[rank]);
    }
  }

  void finish(StagedFolder& staged) {
    if (has_index()) write(plan_.files.back(), staged.temporary_path(), executor_);
    executor_.throw_if_cancelled();
    target_.exists ? staged.replace(target_.superseded, target_.versions)
                   : staged.commit(sync_, target_.access);
  }

  const FolderPlan& plan_;
  const FolderTarget& target_;
  const SaveOptions& options_;
  Executor executor_;
  bool sync_;
};

}  // namespace

void write_folder(const FolderPlan& plan, const Origin& input, const FolderTarget& target,
                  const SaveOptions& options, Division division) {
  if (options.dry_run) return;
  FolderWriter writer(plan, target, options);
  options.team ? writer.write_in_team(*options.team, input, division) : writer.write_alone();
}

}  // namespace ckpt
