#include "workflows/write_folder.hpp"

#include <algorithm>
#include <iterator>

#include "base/fail.hpp"
#include "stream/checksums.hpp"
#include "stream/lookahead.hpp"
#include "tensor/rank_loads.hpp"
#include "workflows/receipts.hpp"

namespace ckpt {
namespace {

class FolderWriter {
 public:
  FolderWriter(const FolderPlan& plan, Inputs inputs, const FolderTarget& target, const SaveOptions& options)
      : plan_(plan),
        inputs_(inputs),
        target_(target),
        options_(options),
        executor_(options.run),
        rules_(rules_for(target.location, inputs, options.sync)) {}

  void write_alone() {
    transaction_ = target_.begin(rules_);
    std::vector<const PlannedFile*> all;
    for (const PlannedFile& file : data_files()) all.push_back(&file);
    for_each_file(all, [&](const PlannedFile& file, Executor& executor) { write(file, executor); });
    verify_checksums(executor_, plan_.sources);
    finish();
  }

  void write_in_team(const Team& team, Division division) {
    const std::string digest = division == Division::by_size ? job_digest(plan_, inputs_, team) : "";
    require_same_job(team, digest);
    Receipts receipts = begin_together(team, team.job.empty() ? "" : digest);
    std::vector<const PlannedFile*> own = share_of(team, division);
    std::erase_if(own, [&](const PlannedFile* file) { return receipts.is_finished(*file, executor_); });
    for_each_file(own, [&](const PlannedFile& file, Executor& executor) {
      write(file, executor);
      receipts.mark_finished(file, executor);
    });
    try {
      division == Division::by_size ? verify_together(plan_.sources, team, options_.run)
                                    : verify_own_sources(own, team);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::corrupt) receipts.disown();
      throw;
    }
    const std::vector<std::string> handed_over =
        team.exchange(team.rank == 0 ? "" : transaction_->hand_over());
    if (team.rank != 0) {
      transaction_->keep_on_failure(true);
    } else {
      for (const std::string& files : handed_over) transaction_->adopt(files);
      receipts.discard(plan_);
      finish();
    }
    transaction_.reset();
    team.exchange({});
  }

 private:
  static void require_same_job(const Team& team, const std::string& digest) {
    const std::vector<std::string> digests = team.exchange(digest);
    const auto other =
        std::ranges::find_if(digests, [&](const std::string& one) { return one != digests.front(); });
    if (other != digests.end())
      bad_request("ranks 0 and {} differ in their arguments, their input files or their release of ckpt",
                  other - digests.begin());
  }

  Receipts begin_together(const Team& team, const std::string& job) {
    rules_.role = team.rank == 0 ? WriteRules::Role::leader : WriteRules::Role::member;
    if (team.rank != 0) team.exchange({});
    transaction_ = target_.begin(rules_);
    Receipts receipts(*transaction_, transaction_->can_resume() ? job : "");
    if (team.rank == 0) {
      receipts.take_over();
      team.exchange({});
    }
    if (!job.empty()) receipts.look();
    return receipts;
  }

  [[nodiscard]] bool has_index() const { return !plan_.files.back().plan.has_tensors(); }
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
    Lookahead lookahead(small.size(), [&](std::size_t index) {
      const PlanParts& plan = std::span(small)[index]->plan;
      plan.for_each([](const FilePlan& part) { part.will_read(0, part.size()); });
      return plan.size();
    });
    executor_.run(small.size(), [&](std::size_t index, Workspace& /*workspace*/) {
      lookahead.reach(index);
      const PlannedFile& file = *std::span(small)[index];
      Executor one_thread({.threads = 1, .cancel = options_.run.cancel});
      work(file, one_thread);
      executor_.advance(file.plan.size());
    });
  }

  void write(const PlannedFile& file, Executor& executor) const {
    write_as(file.plan, file.name, executor);
    if (!file.alias.empty() && !transaction_->link(file.name, file.alias))
      write_as(file.plan, file.alias, executor);
  }

  void write_as(const PlanParts& plan, const std::string& name, Executor& executor) const {
    const std::unique_ptr<StagedFile> file = transaction_->create(name);
    plan.write_unverified(*file, executor);
    file->finish();
  }

  /// Ranks that hold shards have no storages in common, so each verifies its own and tells the others.
  void verify_own_sources(std::span<const PlannedFile* const> files, const Team& team) {
    std::vector<NamedTensor> tensors;
    for (const PlannedFile* file : files)
      file->plan.for_each(
          [&](const FilePlan& part) { std::ranges::copy(part.tensors(), std::back_inserter(tensors)); });
    const std::vector<std::string> damage =
        team.exchange(damage_in([&] { verify_checksums(executor_, tensors); }));
    for (std::size_t rank = 0; rank < damage.size(); ++rank) {
      if (!damage[rank].empty()) corrupt("rank {}: {}", rank, damage[rank]);
    }
  }

  void finish() {
    if (has_index()) write(plan_.files.back(), executor_);
    executor_.throw_if_cancelled();
    target_.commit(*transaction_, plan_.files.back().name);
  }

  const FolderPlan& plan_;
  Inputs inputs_;
  const FolderTarget& target_;
  const SaveOptions& options_;
  Executor executor_;
  WriteRules rules_;
  std::unique_ptr<Transaction> transaction_;
};

}  // namespace

void write_folder(const FolderPlan& plan, Inputs inputs, const FolderTarget& target,
                  const SaveOptions& options, Division division) {
  if (options.reflink)
    bad_request("only a single output file can share blocks with its input, and not a folder");
  if (options.dry_run) return;
  FolderWriter writer(plan, inputs, target, options);
  options.team ? writer.write_in_team(*options.team, division) : writer.write_alone();
}

}  // namespace ckpt
