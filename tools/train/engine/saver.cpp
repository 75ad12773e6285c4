#include "engine/saver.hpp"

#include "ckpt/check.hpp"
#include "ckpt/text.hpp"
#include "ckpt/torch.hpp"

#include "engine/snapshot.hpp"

namespace trainer {
namespace {

/// The loss shows a bad step only one batch later, by when a good checkpoint could have been replaced.
void require_finite(const Model& model, std::int64_t step) {
  for (const auto& [name, tensor] : ckpt::torch::named_weights(model)) {
    if (!tensor.isfinite().all().item<bool>())
      usage_error("\"{}\" has NaN or infinity at step {}; the last checkpoint stands", name, step);
  }
}

/// A second moment that has overflowed leaves its weights finite, and stops them for good.
void require_finite_state(const State& state) {
  ckpt::Checkpoint held;
  held.root = ckpt::torch::state_dict(held.tree, state.updater->optimizer());
  for (const ckpt::Finding& finding : ckpt::check(held, {.run = {.threads = 1}}).findings) {
    if (finding.kind == ckpt::Finding::Kind::non_finite)
      usage_error("the optimizer's {} has NaN or infinity at step {}; the last checkpoint stands",
                  finding.subject, state.step);
  }
  for (const Parameter& parameter : state.model->trainable()) {
    if (const at::Tensor& gradient = parameter.tensor.grad();
        gradient.defined() && !gradient.isfinite().all().item<bool>())
      usage_error("the gradient of \"{}\" has NaN or infinity at step {}; the last checkpoint stands",
                  parameter.name, state.step);
  }
}

}  // namespace

void Saver::start_run() const {
  const std::filesystem::path& folder = request_->folder;
  if (folder.empty() || group_->rank() != 0) return;
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) throw ckpt::Error(ckpt::ErrorKind::io, folder, "cannot create: " + error.message());
  if (request_->claim_folder) request_->claim_folder();
  if (request_->resume) return;
  // They may be the only copy of that run's phases, so they are not ours to remove.
  if (const std::vector<std::string> older = classy_files_in(folder); !older.empty())
    observer_->warn(
        fmt::format("{} has an older run's {}; what this run does not replace will pass for its own",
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
  require_finite(*state_->model, state_->step);
  if (state_->average) require_finite(*state_->average, state_->step);
  require_finite_state(*state_);
  save_last(*state_, *plan_, *request_, *group_, has_saved || request_->replaces_checkpoint);
}

}  // namespace trainer
