#pragma once

#include <filesystem>
#include <optional>

#include "ckpt/checkpoint.hpp"
#include "ckpt/team.hpp"

#include "io/descriptor.hpp"
#include "model/folder_plan.hpp"

namespace ckpt {

/// Equal for two runs only if they will write the same bytes.
[[nodiscard]] std::string job_digest(const FolderPlan& plan, const Origin& input, const Team& team);

/// The hidden folder beside the target in which a team builds its output. It outlasts a job that fails, with
/// a receipt for each finished file.
class SharedStage {
 public:
  /// All members call it, and must have the same `digest`. Rank 0 clears what another job has left.
  SharedStage(const std::filesystem::path& target, const FolderPlan& plan, const Team& team,
              const std::string& digest);
  SharedStage(const SharedStage&) = delete;
  SharedStage& operator=(const SharedStage&) = delete;
  ~SharedStage();

  [[nodiscard]] std::filesystem::path folder() const { return root_ / "files"; }
  /// Whether an earlier run wrote the file, and it still has the CRC that it had then.
  [[nodiscard]] bool is_finished(const PlannedFile& file, Executor& executor) const;
  void mark_finished(const PlannedFile& file, Executor& executor) const;
  /// Keeps a rerun from trusting anything here.
  void disown() const;
  void remove() const;

 private:
  void prepare(const std::filesystem::path& target, const FolderPlan& plan, const std::string& digest);
  [[nodiscard]] std::filesystem::path receipt_path(const PlannedFile& file) const;
  [[nodiscard]] std::string receipt(const PlannedFile& file, Executor& executor) const;

  std::filesystem::path root_;
  bool can_resume_;
  std::optional<Descriptor> lock_;  // rank 0's
};

}  // namespace ckpt
