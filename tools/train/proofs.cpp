#include "proofs.hpp"

#include <cmath>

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

constexpr LarcConfig kLarc{.trust_coefficient = 0.001, .clip = true, .eps = 1e-8};

Request default_request(Strategy strategy) {
  return {.config = read_config(""),
          .strategy = strategy,
          .replicas = strategy == Strategy::single ? 1 : kReplicas,
          .global_batch = kGlobalBatch};
}

class OperationProofs {
 public:
  OperationProofs(Strategy strategy, ScratchFolder& scratch)
      : request_(default_request(strategy)),
        scratch_(scratch),
        uninterrupted_(train(request_, scratch)),
        saved_(first_part(request_)) {}

  void run(Strategy other, std::vector<Proof>& proofs) {
    proofs.push_back(resume("resume", request_, saved_, kMomentsZeroed));
    is_sharded(request_.strategy) ? run_for_shards(proofs) : run_for_file(proofs);
    proofs.push_back(resume(fmt::format("resume under {}", strategy_name(other)), default_request(other),
                            saved_, kMomentsZeroed));
    proofs.back().tolerance = kAcrossStrategies;
  }

 private:
  void run_for_file(std::vector<Proof>& proofs) {
    const fs::path stripped =
        rewritten(saved_, [](Checkpoint& checkpoint) { ckpt::strip_prefix(checkpoint); });
    const fs::path wrapped =
        rewritten(stripped, [](Checkpoint& checkpoint) { ckpt::add_prefix(checkpoint); });
    const fs::path named = rewritten(saved_, [](Checkpoint& checkpoint) {
      ckpt::arrange_optimizers(checkpoint, {.keys = ckpt::OptimizerKeys::name});
    });
    const fs::path flat = scratch_.fresh_name();
    ckpt::save(ckpt::open(saved_), flat, {.format = ckpt::OutputFormat::safetensors});
    const fs::path release = scratch_.fresh_name();
    const fs::path published =
        release / ckpt::publish(ckpt::open(saved_), release, {.name = "model"}).files.front().name;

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
    proofs.push_back(
        resume(fmt::format("resume on {} ranks", kOtherReplicas), resized, saved_, kMomentsZeroed));
    proofs.back().tolerance = kAcrossStrategies;

    const fs::path of_ddp = first_part(default_request(Strategy::ddp));
    const fs::path spoilt = rewritten(consolidated, kMomentsZeroed.spoil);
    proofs.push_back(
        compared("consolidated state equals ddp's", of_ddp, consolidated, kMomentsZeroed.name, spoilt));

    for (const bool recomputes : {false, true}) {
      if (recomputes && request_.strategy != Strategy::fsdp) continue;
      for (const bool has_larc : {false, true}) proofs.push_back(equals_ddp(has_larc, recomputes));
    }
  }

  Proof equals_ddp(bool has_larc, bool recomputes) {
    Request request = request_;
    if (has_larc) request.config.optimizer->larc = kLarc;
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
            largest_difference(expected, sound),
            kAcrossStrategies,
            std::string(control),
            largest_difference(expected, spoilt)};
  }

  fs::path first_part(Request request) {
    request.steps = kStepsBefore;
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
    Proof proof = prove_resuming(std::move(request), uninterrupted_, control, scratch_);
    proof.strategy = strategy_name(request_.strategy);
    proof.check = std::move(check);
    return proof;
  }

  Request request_;
  ScratchFolder& scratch_;
  Ending uninterrupted_;
  fs::path saved_;
};

}  // namespace

std::vector<Proof> prove_operations(const std::function<void(const std::string&)>& on_start) {
  constexpr std::array kStrategies = {Strategy::single, Strategy::dp, Strategy::ddp, Strategy::zero,
                                      Strategy::fsdp};
  ScratchFolder scratch;
  std::vector<Proof> proofs;
  for (std::size_t index = 0; index < kStrategies.size(); ++index) {
    on_start(std::string(strategy_name(kStrategies.at(index))));
    OperationProofs(kStrategies.at(index), scratch)
        .run(kStrategies.at((index + 1) % kStrategies.size()), proofs);
  }
  return proofs;
}

}  // namespace trainer
