#include "workflows/write_folder.hpp"

#include <algorithm>
#include <numeric>

#include "io/fail.hpp"
#include "io/staging.hpp"
#include "model/checksums.hpp"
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
    for (const PlannedFile& file : data_files()) executor_.expect(file.plan.size());
    for (const PlannedFile& file : data_files()) write(file, staged.temporary_path());
    verify_checksums(executor_, plan_.sources);
    finish(staged);
  }

  void write_in_team(const Team& team, const Origin& input, Division division) {
    SharedStage stage(target_.path, plan_, team,
                      division == Division::by_size ? job_digest(plan_, input, team) : "");
    std::vector<const PlannedFile*> own = share_of(team, division);
    std::erase_if(own, [&](const PlannedFile* file) { return stage.is_finished(*file, executor_); });
    for (const PlannedFile* file : own) executor_.expect(file->plan.size());
    for (const PlannedFile* file : own) {
      write(*file, stage.folder());
      stage.mark_finished(*file, executor_);
    }
    try {
      verify_together(division == Division::by_size ? plan_.sources : std::vector<NamedTensor>(), team,
                      options_.run);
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
  [[nodiscard]] bool has_index() const { return !plan_.files.back().plan.has_tensors(); }
  [[nodiscard]] std::span<const PlannedFile> data_files() const {
    return std::span(plan_.files).first(plan_.files.size() - (has_index() ? 1 : 0));
  }

  [[nodiscard]] std::vector<const PlannedFile*> share_of(const Team& team, Division division) const {
    std::vector<const PlannedFile*> own;
    std::vector<std::uint64_t> loads(static_cast<std::size_t>(team.size));
    for (const PlannedFile& file : data_files()) {
      const auto least = std::ranges::min_element(loads);
      *least += file.plan.size();
      if (team.rank == (division == Division::by_rank ? file.rank : least - loads.begin()))
        own.push_back(&file);
    }
    return own;
  }

  void write(const PlannedFile& file, const fs::path& folder) {
    const fs::path path = folder / file.name;
    create_folders(path.parent_path());
    write_as(file.plan, path);
    if (file.alias.empty()) return;
    std::error_code no_links;
    fs::create_hard_link(path, folder / file.alias, no_links);
    if (no_links) write_as(file.plan, folder / file.alias);
  }

  void write_as(const FilePlan& plan, const fs::path& path) {
    StagedFile sink(path, true, sync_);
    plan.write_unverified(sink, executor_);
    sink.commit();
  }

  void finish(StagedFolder& staged) {
    if (has_index()) write(plan_.files.back(), staged.temporary_path());
    executor_.throw_if_cancelled();
    target_.exists ? staged.replace(target_.superseded) : staged.commit(sync_);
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
