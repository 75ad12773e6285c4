#include "engine/saver.hpp"

#include <cstdlib>

#include <unistd.h>

#include "ckpt/check.hpp"
#include "ckpt/open.hpp"
#include "ckpt/torch.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "engine/snapshot.hpp"
#include "io/locations.hpp"
#include "pytorch/names.hpp"

namespace trainer {
namespace {

/// The loss reveals a bad step only one batch later, when a good checkpoint may already have been replaced.
void require_finite(const Model& model, std::int64_t step) {
  const auto buffers = model.named_buffers();
  for (const auto& [name, tensor] : ckpt::torch::named_weights(model)) {
    // Other buffers, such as attention masks, may hold infinities on purpose.
    if (buffers.contains(name) && !ckpt::is_batch_norm_statistic(name)) continue;
    if (!tensor.isfinite().all().item<bool>())
      usage_error("\"{}\" has NaN or infinity at step {}; the last checkpoint is unchanged", name, step);
  }
}

/// Permissions alone do not tell, on a read-only or a full file system.
void require_writable(const std::filesystem::path& folder) {
  std::string probe = folder / ".ckpt-probe-XXXXXX";
  const int descriptor = ::mkstemp(probe.data());
  if (descriptor < 0) ckpt::fail_errno(folder, "write into the folder");
  ::unlink(probe.c_str());
  ::close(descriptor);
}

std::filesystem::path other_checkpoint(const Request& request) {
  return last_checkpoint(request.folder, !is_sharded(request.strategy));
}

/// After a change of strategy, the old checkpoint has a different name and could be mistaken for the newest.
void remove_checkpoint(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) return;
  try {
    const ckpt::Origin origin = ckpt::open(path).origin;
    // The files behind a symbolic link belong to someone else, so only the link is removed.
    if (!std::filesystem::is_symlink(path, ignored)) {
      for (const ckpt::FileEntry& file : origin.files) std::filesystem::remove(file.name, ignored);
    }
    std::filesystem::remove(path, ignored);
  } catch (const ckpt::Error&) {  // NOLINT(bugprone-empty-catch): keep anything that is not a checkpoint
  }
}

/// If a second moment overflows, its weights stay finite but never change again.
void require_finite_state(const State& state) {
  ckpt::Checkpoint held;
  held.root = ckpt::torch::state_dict(held.tree, state.updater->optimizer());
  for (const ckpt::Finding& finding : ckpt::check(held, {.run = {.threads = 1}}).findings) {
    if (finding.kind == ckpt::Finding::Kind::non_finite)
      usage_error("the optimizer's {} has NaN or infinity at step {}; the last checkpoint is unchanged",
                  finding.subject, state.step);
  }
  for (const Parameter& parameter : state.model->trainable()) {
    if (const at::Tensor& gradient = parameter.tensor.grad();
        gradient.defined() && !gradient.isfinite().all().item<bool>())
      usage_error("the gradient of \"{}\" has NaN or infinity at step {}; the last checkpoint is unchanged",
                  parameter.name, state.step);
  }
}

}  // namespace

void Saver::start_run() {
  const std::filesystem::path& folder = request_->folder;
  if (folder.empty() || group_->rank() != 0) return;
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) throw ckpt::Error(ckpt::ErrorKind::io, folder, "cannot create the folder: " + error.message());
  require_writable(folder);
  if (request_->claim_folder) request_->claim_folder();
  own_version_ = ckpt::version_of(last_checkpoint(*request_));
  if (request_->replaces_checkpoint) other_version_ = ckpt::version_of(other_checkpoint(*request_));
  if (request_->resume) return;
  // These may be the only copies of the older run's phases, so warn instead of removing them.
  if (const std::vector<std::string> older = classy_files_in(folder); !older.empty())
    observer_->warn(
        fmt::format("{} has an older run's {}; files that this run does not replace could be mistaken "
                    "for its own",
                    folder.string(), ckpt::list_some(older)));
}

void Saver::end_phase(const PhaseReport& phase, std::span<const double> losses) {
  if (request_->folder.empty() || !plan_->is_between_phases(state_->batch)) return;
  const SavingConfig& saving = request_->config.saving;
  const bool follows_this_kind = phase.is_train ? saving.after_train : saving.after_test;
  if (!follows_this_kind || !plan_->ends_a_period(phase.index, saving.period)) return;
  save_if_new();
  if (!request_->classy_layout || group_->rank() != 0) return;
  save_classy(*state_, *plan_, *request_, phase, losses);
  classy_batch_ = state_->batch;
}

void Saver::end_run() {
  save_if_new();
  if (request_->classy_layout && classy_batch_ != state_->batch)
    observer_->warn(
        "ClassyVision's files are written at the end of a saved phase, so only the last checkpoint has the "
        "end of this run");
}

void Saver::save_if_new() {
  if (request_->folder.empty() || saved_batch_ == state_->batch) return;
  const bool has_saved = std::exchange(saved_batch_, state_->batch) >= 0;
  if (!request_->is_trial) {
    require_finite(*state_->model, state_->step);
    if (state_->average) require_finite(*state_->average, state_->step);
    require_finite_state(*state_);
  }
  own_version_ = save_last(*state_, *plan_, *request_, *group_, has_saved || request_->replaces_checkpoint,
                           own_version_);
  if (const std::string resumed = std::exchange(other_version_, {});
      !resumed.empty() && ckpt::version_of(other_checkpoint(*request_)) == resumed)
    remove_checkpoint(other_checkpoint(*request_));
}

}  // namespace trainer
