#include "outputs_proof.hpp"

#include <algorithm>

#include "ckpt/ckpt.hpp"

#include "commands.hpp"
#include "ops/cast.hpp"
#include "pytorch/roles.hpp"

namespace trainer {
namespace {

ckpt::Checkpoint bare_weights(const OpenCheckpoint& open, bool averaged) {
  ckpt::Checkpoint checkpoint = open();
  ckpt::select(checkpoint, {.weights_only = true, .averaged = averaged, .anywhere = true});
  return checkpoint;
}

/// The weights of a run, made comparable with those of its release.
struct Original {
  Original(const OpenCheckpoint& open, bool is_averaged, ckpt::Value release, bool may_cast)
      : weights(bare_weights(open, is_averaged)) {
    ckpt::Tree tree;
    const ckpt::Value ours = tree.dict();
    const ckpt::Value theirs = tree.dict();
    // Both load strictly, so a key that only one has is a tied weight or a counter.
    for (const auto& [key, value] : release.dict()) {
      const ckpt::Value own = weights.root.get(key.text());
      if (!own.is(ckpt::Kind::tensor) || !value.is(ckpt::Kind::tensor)) continue;
      ckpt::Tensor& tensor = own.tensor_object().tensor;
      const ckpt::DType dtype = value.tensor().dtype();
      if (may_cast && tensor.dtype() != dtype && ckpt::is_floating_point(dtype) &&
          ckpt::is_floating_point(tensor.dtype())) {
        tensor = ckpt::cast_tensor(tensor, dtype, {.allow_overflow = true});
        rounded_to = dtype;
      }
      ours.dict().set(key, own);
      theirs.dict().set(key, value);
    }
    gap = gap_between(theirs, ours);
  }

  ckpt::Checkpoint weights;
  std::optional<ckpt::DType> rounded_to;
  Gap gap;
};

ckpt::Checkpoint copy_of(const ckpt::Checkpoint& weights) {
  ckpt::Checkpoint copy;
  copy.root = copy.tree.copy(weights.root);
  copy.origin = weights.origin;
  return copy;
}

ckpt::Checkpoint outputs_of(Request request, const ckpt::Checkpoint& weights, ScratchFolder& scratch) {
  Config& config = request.config;
  config.reduce_to_evaluation();
  config.ema.reset();
  config.distributed = {};
  // One batch is enough, and the user's data may be large.
  if (config.model.exported) config.test = read_config("", config.model.exported).test;
  request.strategy = Strategy::single;
  request.resume = [&weights] { return copy_of(weights); };
  request.outputs_file = scratch.fresh_name();
  std::ignore = train(request, scratch);
  return ckpt::open(request.outputs_file);
}

}  // namespace

bool is_release(const ckpt::Checkpoint& checkpoint) {
  const std::vector<ckpt::Part> parts = ckpt::find_parts(checkpoint.root);
  return parts.size() == 1 && parts.front().path.empty() && parts.front().role != ckpt::Role::optimizer;
}

void prove_same_outputs(const Request& request, const OpenCheckpoint& other, Trial& trial,
                        ScratchFolder& scratch) {
  const bool is_other_the_release = !is_release(request.resume()) && is_release(other());
  const OpenCheckpoint& open_release = is_other_the_release ? other : request.resume;
  const OpenCheckpoint& open_run = is_other_the_release ? request.resume : other;
  const bool has_release = is_release(open_release());
  const ckpt::Checkpoint release = bare_weights(open_release, /*averaged=*/false);

  Original run(open_run, /*is_averaged=*/false, release.root, has_release);
  if (has_release && !run.gap.paths.empty() && ckpt::holds_averaged_part(open_run().root, "")) {
    if (Original average(open_run, /*is_averaged=*/true, release.root, has_release);
        average.gap.paths.size() < run.gap.paths.size()) {
      run = std::move(average);
      trial.notes.push_back({ckpt::Note::Level::info,
                             "the release is compared with the run's EMA weights, which it is closer to"});
    }
  }
  if (run.rounded_to)
    trial.notes.push_back({ckpt::Note::Level::info,
                           fmt::format("the run's weights were cast to the release's {} for the comparison",
                                       ckpt::dtype_name(*run.rounded_to))});

  const ckpt::Checkpoint expected = outputs_of(request, release, scratch);
  ckpt::Checkpoint spoilt = copy_of(run.weights);
  kWeightsZeroed.spoil(spoilt);
  Proof proof{
      .strategy = std::string(strategy_name(Strategy::single)),
      .check = "same outputs",
      .difference = gap_between(expected.root, outputs_of(request, run.weights, scratch).root),
      .control = std::string(kWeightsZeroed.name),
      .control_difference = gap_between(expected.root, outputs_of(request, spoilt, scratch).root).largest};
  // One batch does not reach every weight, such as all rows of an embedding.
  proof.difference.paths = run.gap.paths;
  if (proof.holds() && !run.gap.paths.empty()) proof.difference = run.gap;
  trial.proofs.push_back(std::move(proof));
}

}  // namespace trainer
