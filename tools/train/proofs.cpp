#include "proofs.hpp"

#include <cmath>
#include <ranges>

#include "ckpt/ckpt.hpp"

#include "commands.hpp"
#include "experiment.hpp"

namespace trainer {
namespace {

namespace fs = std::filesystem;
using ckpt::Checkpoint;

constexpr std::int64_t kReplicas = 2;
/// More than the rows of the last layer, so that some shards are empty.
constexpr std::int64_t kOtherReplicas = 4;
constexpr std::int64_t kGlobalBatch = 16;
/// In the middle of a phase, so that the data position matters.
constexpr std::int64_t kStepsBefore = 17;
/// The tolerance between strategies, which sum a batch's gradients in different orders.
constexpr double kAcrossStrategies = 1e-5;
constexpr double kAcrossStrategiesIn16Bits = 0x1p-5;

/// What the checks train, and for how long.
struct Setup {
  Config config;
  std::optional<std::int64_t> global_batch;
  std::int64_t steps_before = 0;
  std::optional<std::int64_t> steps_after;  // by default, to the end
  LarcConfig larc;
  double tolerance = kAcrossStrategies;

  [[nodiscard]] Request request(Strategy strategy) const {
    return {.config = config,
            .strategy = strategy,
            .replicas = strategy == Strategy::single ? 1 : kReplicas,
            .global_batch = global_batch};
  }
};

Setup setup_for(const ExportedModelPtr& model) {
  if (!model)
    return {read_config(""),
            kGlobalBatch,
            kStepsBefore,
            std::nullopt,
            {.trust_coefficient = 0.001, .clip = true, .eps = 1e-8}};
  // A deep model amplifies rounding from step to step, so runs that round differently are compared after one.
  Setup setup{
      read_config("", model), std::nullopt, 1, 1, {.trust_coefficient = 1, .clip = false, .eps = 1e-8}};
  setup.config.test.reset();
  for (const ckpt::pt2::Weight& weight : model->program().weights) {
    if (weight.requires_grad && ckpt::element_size(weight.tensor.dtype()) == 2)
      setup.tolerance = kAcrossStrategiesIn16Bits;
  }
  return setup;
}

class OperationProofs {
 public:
  OperationProofs(const Setup& setup, Strategy strategy, ScratchFolder& scratch)
      : setup_(setup),
        request_(setup.request(strategy)),
        scratch_(scratch),
        uninterrupted_(whole_run()),
        saved_(first_part(request_)) {}

  void run(Strategy other, std::vector<Proof>& proofs) {
    proofs.push_back(resume("resume", request_, saved_, kMomentsZeroed));
    is_sharded(request_.strategy) ? run_for_shards(proofs) : run_for_file(proofs);
    proofs.push_back(move_to(setup_.request(other), fmt::format("under {}", strategy_name(other))));
  }

 private:
  void run_for_file(std::vector<Proof>& proofs) {
    const fs::path stripped =
        rewritten(saved_, [](Checkpoint& checkpoint) { ckpt::strip_prefix(checkpoint); });
    const fs::path wrapped =
        rewritten(stripped, [](Checkpoint& checkpoint) { ckpt::add_prefix(checkpoint); });
    const fs::path named = rewritten(saved_, [this](Checkpoint& checkpoint) {
      ckpt::arrange_optimizers(checkpoint,
                               {.keys = ckpt::OptimizerKeys::name, .parameters = saved_parameters()});
    });
    const fs::path flat = scratch_.fresh_name();
    ckpt::save(ckpt::open(saved_), flat, {.format = ckpt::OutputFormat::safetensors});
    const fs::path release = scratch_.fresh_name();
    const fs::path published =
        release / ckpt::publish(ckpt::open(saved_), release,
                                {.name = "model", .allow_non_finite = true, .accept_zeros = true})
                      .files.front()
                      .name;

    proofs.push_back(resume("strip-prefix", request_, stripped, kTensorsSwapped));
    proofs.push_back(resume("add-prefix", request_, wrapped, kTensorsSwapped));
    proofs.push_back(resume("convert, state by name", request_, named, kMomentsZeroed));
    proofs.push_back(resume("convert to safetensors", request_, with_weights_of(flat), kTensorsSwapped));
    proofs.push_back(resume("publish", request_, with_weights_of(published), kTensorsSwapped));
  }

  void run_for_shards(std::vector<Proof>& proofs) {
    const fs::path consolidated = rewritten(saved_, [](Checkpoint&) {});
    proofs.push_back(resume("consolidate", request_, consolidated, kTensorsSwapped));
    Request resized = request_;
    resized.replicas = kOtherReplicas;
    proofs.push_back(move_to(resized, fmt::format("on {} ranks", kOtherReplicas)));

    const fs::path of_ddp = first_part(setup_.request(Strategy::ddp));
    const fs::path spoilt = rewritten(consolidated, kMomentsZeroed.spoil);
    proofs.push_back(
        compared("consolidated state equals ddp's", of_ddp, consolidated, kMomentsZeroed.name, spoilt));

    for (const bool recomputes : {false, true}) {
      if (recomputes && request_.strategy != Strategy::fsdp) continue;
      for (const bool has_larc : {false, true}) proofs.push_back(equals_ddp(has_larc, recomputes));
    }
  }

  /// With batch norm or dropout, another split of the batch gives another run. An exported model may have
  /// either,
  /// so there the check is only that all of the state arrives.
  Proof move_to(Request request, const std::string& where) {
    const bool splits_alike =
        has_ranks(request.strategy) && has_ranks(request_.strategy) && request.replicas == request_.replicas;
    if (splits_alike || !request.config.model.exported) {
      Proof proof = resume("resume " + where, std::move(request), saved_, kMomentsZeroed);
      proof.tolerance = setup_.tolerance;
      return proof;
    }
    request.resume = [this] { return ckpt::open(saved_); };
    request.steps = 0;
    return labelled("load " + where,
                    prove_resuming(std::move(request), {.checkpoint = saved_}, kMomentsZeroed, scratch_));
  }

  Proof equals_ddp(bool has_larc, bool recomputes) {
    const ScratchFolder::Scope scope(scratch_);
    Request request = request_;
    if (has_larc) request.config.optimizer->larc = setup_.larc;
    Request reference = request;
    reference.strategy = Strategy::ddp;
    request.checkpoints_activations = recomputes;
    Request faulty = request;
    const bool sums_norms = has_larc && request.strategy == Strategy::fsdp;
    faulty.fault = sums_norms ? Fault::norms_not_summed : Fault::gradients_not_reduced;
    return compared(
        fmt::format("equals ddp{}{}", has_larc ? ", LARC" : "", recomputes ? ", recomputed layers" : ""),
        first_part(reference), first_part(request), sums_norms ? "norms not summed" : "gradients not reduced",
        first_part(faulty));
  }

  [[nodiscard]] Proof compared(std::string check, const fs::path& expected, const fs::path& sound,
                               std::string_view control, const fs::path& spoilt) const {
    return {std::string(strategy_name(request_.strategy)),
            std::move(check),
            gap_between(expected, sound),
            setup_.tolerance,
            std::string(control),
            gap_between(expected, spoilt).largest};
  }

  Ending whole_run() {
    Request request = request_;
    if (setup_.steps_after) request.steps = setup_.steps_before + *setup_.steps_after;
    return train(std::move(request), scratch_);
  }

  [[nodiscard]] ckpt::ParameterGroups saved_parameters() const {
    ckpt::ParameterGroups groups = uninterrupted_.parameter_names;
    for (std::string& name : groups | std::views::join)
      name.insert(0, request_.strategy == Strategy::single ? "" : "module.");
    return groups;
  }

  fs::path first_part(Request request) {
    request.steps = setup_.steps_before;
    return train(std::move(request), scratch_).checkpoint;
  }

  fs::path rewritten(const fs::path& path, const std::function<void(Checkpoint&)>& change) {
    Checkpoint checkpoint = ckpt::open(path);
    change(checkpoint);
    fs::path result = scratch_.fresh_name();
    ckpt::save(checkpoint, result);
    return result;
  }

  /// A weights-only file cannot be resumed by itself, so its weights are put into the saved checkpoint.
  fs::path with_weights_of(const fs::path& path) {
    return rewritten(saved_, [&](Checkpoint& checkpoint) {
      checkpoint.tree.set(checkpoint.root, "model", checkpoint.tree.copy(ckpt::open(path).root));
    });
  }

  Proof resume(std::string check, Request request, const fs::path& path, const Control& control) {
    request.resume = [path] { return ckpt::open(path); };
    request.steps = setup_.steps_after;
    Checkpoint probe = ckpt::open(path);
    return labelled(std::move(check),
                    prove_resuming(std::move(request), uninterrupted_,
                                   control.spoil(probe) ? control : kMomentsZeroed, scratch_));
  }

  [[nodiscard]] Proof labelled(std::string check, Proof proof) const {
    proof.strategy = strategy_name(request_.strategy);
    proof.check = std::move(check);
    return proof;
  }

  const Setup& setup_;
  Request request_;
  ScratchFolder& scratch_;
  Ending uninterrupted_;
  fs::path saved_;
};

}  // namespace

Trial prove_operations(const ExportedModelPtr& model,
                       const std::function<void(const std::string&)>& on_start) {
  std::vector strategies = {Strategy::single, Strategy::dp, Strategy::ddp, Strategy::zero, Strategy::fsdp};
  Trial trial;
  if (const std::string obstacle = model ? model->obstacle_to_fsdp() : ""; !obstacle.empty()) {
    strategies.pop_back();
    trial.notes.push_back(
        {ckpt::Note::Level::warning, "the model was not checked under fsdp, because " + obstacle});
  }
  const Setup setup = setup_for(model);
  ScratchFolder scratch;
  for (std::size_t index = 0; index < strategies.size(); ++index) {
    on_start(std::string(strategy_name(strategies[index])));
    const ScratchFolder::Scope scope(scratch);
    OperationProofs(setup, strategies[index], scratch)
        .run(strategies[(index + 1) % strategies.size()], trial.proofs);
  }
  return trial;
}

}  // namespace trainer
