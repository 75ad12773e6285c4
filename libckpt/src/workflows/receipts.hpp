#pragma once

#include <map>
#include <string>

#include "ckpt/team.hpp"

#include "stream/folder_plan.hpp"
#include "workflows/target.hpp"

namespace ckpt {

/// Equal for two runs only if they will write the same bytes.
[[nodiscard]] std::string job_digest(const FolderPlan& plan, Inputs inputs, const Team& team);

/// Lets a team resume: beside each file that it has finished, the transaction holds a receipt with its CRC.
class Receipts {
 public:
  /// A job without a digest cannot be resumed, and gets no receipts.
  Receipts(Transaction& transaction, std::string job) : transaction_(transaction), job_(std::move(job)) {}

  /// For the leader, before anyone writes: discards all that is left, unless the same job left it.
  void take_over();
  /// Notes what is staged. Each member calls it after take_over() has returned.
  void look() { found_ = transaction_.staged(); }

  /// Whether an earlier run wrote the file, and it still has the CRC that it had then.
  [[nodiscard]] bool is_finished(const PlannedFile& file, Executor& executor) const;
  void mark_finished(const PlannedFile& file, Executor& executor) const;

  /// Keeps a rerun from trusting anything here.
  void disown() const;
  /// Leaves only the planned files.
  void discard(const FolderPlan& plan) const;

 private:
  [[nodiscard]] std::string text_of(const std::string& name) const;
  [[nodiscard]] std::string receipt(const PlannedFile& file, Executor& executor) const;

  Transaction& transaction_;
  std::string job_;
  std::map<std::string, std::string> found_;
};

}  // namespace ckpt
