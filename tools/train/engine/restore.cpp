#include "ckpt/ckpt.hpp"
#include "ckpt/torch.hpp"

#include "base/fail.hpp"
#include "engine/snapshot.hpp"

namespace trainer {
namespace {

using ckpt::Kind;
using ckpt::Value;

/// Reads this rank's shards, and records the tensors that all ranks must then verify together.
class ShardReader {
 public:
  explicit ShardReader(const State& state) : state_(&state) {}

  at::Tensor weight(const ckpt::Tensor& saved, const at::Tensor& own) {
    used_.push_back({.tensor = saved});
    const Shards::Cut* cut = cut_of(own);
    if (cut == nullptr) return ckpt::torch::to_torch(saved);
    if (saved.shape() != cut->shape)
      usage_error("the shape is {} in the checkpoint, but {} in the model", ckpt::shape_text(saved.shape()),
                  ckpt::shape_text(cut->shape));
    return ckpt::torch::read_rows(saved, cut->own);
  }

  /// Empty unless the model is sharded.
  ckpt::torch::ReadShard for_weights() {
    return state_->shards ? std::bind_front(&ShardReader::weight, this) : ckpt::torch::ReadShard();
  }

  ckpt::torch::ReadShard for_moments() {
    if (state_->shards) return for_weights();
    return [this](const ckpt::Tensor& saved, const at::Tensor& own) {
      return state_->updater->owns(own) ? ckpt::torch::to_torch(saved) : at::Tensor();
    };
  }

  [[nodiscard]] const Shards::Cut* cut_of(const at::Tensor& own) const {
    const Shards::Cut* cut = state_->shards ? state_->shards->cut_of(own) : nullptr;
    return cut == nullptr && state_->average_shards ? state_->average_shards->cut_of(own) : cut;
  }

  void verify(Value root, const Group& group) {
    if (!state_->shards) return;
    std::unordered_map<const void*, std::string> paths;
    for (auto& [path, tensor] : ckpt::list_tensors(root)) paths.emplace(&tensor.source(), std::move(path));
    for (auto& [name, tensor] : used_) name = paths[&tensor.source()];
    ckpt::verify_together(used_, group.team());
  }

 private:
  const State* state_;
  std::vector<ckpt::NamedTensor> used_;
};

bool has_part(const ckpt::Checkpoint& checkpoint, ckpt::Role role) {
  return !ckpt::find_parts(checkpoint.root, role).empty();
}

void restore_average(State& state, ckpt::Checkpoint& checkpoint, ShardReader& reader) {
  ckpt::torch::load_weights(*state.average, checkpoint, {.read_shard = reader.for_weights()});
  if (const Value classy =
          checkpoint.root.get(kClassyRoot).get("hooks").get(kClassyEmaHook).get("ema_model_state");
      !classy.is_none()) {
    for (const auto& [name, tensor] : ckpt::torch::named_weights(*state.average)) {
      const Value saved = classy.get(classy_ema_name(*state.average, name));
      if (saved.is_none()) continue;
      const at::Tensor values = reader.weight(saved.tensor(), tensor);
      if (values.sizes() != tensor.sizes())
        usage_error("\"{}\" has a different shape in the checkpoint's EMA than in the model", name);
      tensor.detach().copy_(values);
    }
  } else if (has_part(checkpoint, ckpt::Role::averaged_weights)) {
    ckpt::torch::load_weights(*state.average, checkpoint,
                              {.averaged = true, .read_shard = reader.for_weights()});
  } else {
    checkpoint.note("the checkpoint has no averaged weights, so the EMA starts from the model");
  }
}

/// Small enough that multiplying by the number of batches in a phase does not overflow.
constexpr std::int64_t kLargestCount = std::int64_t{1} << 40;

std::int64_t count_at(Value holder, std::string_view key) {
  const std::int64_t count = holder.at(key).as_integer();
  if (count < 0 || count > kLargestCount)
    usage_error("the checkpoint's \"{}\" is {}, which is negative or too large", key, count);
  return count;
}

/// Each rank restores its own gradients. At another world size, or under FSDP, all use the mean, which gives
/// the same step.
void restore_gradients(State& state, Value saved, const Group& group, ShardReader& reader) {
  for (std::size_t index = 0; const auto& [name, parameter, is_batch_norm] : state.model->trainable()) {
    const Value stored = saved.at(index++);
    if (stored.is_none()) continue;
    at::Tensor gradient;
    if (std::ssize(stored.tensor().shape()) == parameter.dim()) {
      gradient = reader.weight(stored.tensor(), parameter);
    } else if (const at::Tensor by_rank = ckpt::torch::to_torch(stored.tensor()); state.shards) {
      const ckpt::Rows own = reader.cut_of(parameter)->own;
      gradient = by_rank.mean(0).narrow(0, own.first, own.count);
    } else {
      gradient = by_rank.size(0) == group.size() ? by_rank[group.rank()] : by_rank.mean(0);
    }
    parameter.mutable_grad() = gradient.view_as(parameter).clone();
  }
}

void restore_own_position(State& state, const Plan& plan, ckpt::Checkpoint& checkpoint) {
  const Value data = checkpoint.root.at("data");
  const std::int64_t global_batch = count_at(data, "global_batch");
  const auto samples = static_cast<double>(count_at(data, "batch")) * static_cast<double>(global_batch);
  const auto batch = static_cast<std::int64_t>(std::min(samples / static_cast<double>(plan.global_batch),
                                                        static_cast<double>(plan.batches_per_phase)));
  state.batch = (count_at(data, "phase") * plan.batches_per_phase) + batch;
  state.step = count_at(checkpoint.root, "step");
  const std::int64_t configured_seed =
      std::exchange(state.seed, checkpoint.root.at("rng").at("seed").as_integer());
  if (state.seed != configured_seed)
    checkpoint.note(fmt::format(
        "random numbers continue from the checkpoint's seed, {}; the config's \"seed\" applies only to "
        "a new run",
        state.seed));
  if (global_batch != plan.global_batch) {
    checkpoint.warn(
        fmt::format("the checkpoint was trained with a global batch of {0}, but this run has {1}; pass "
                    "--global-batch {0} to keep the same trajectory",
                    global_batch, plan.global_batch));
  }
  state.accumulated = count_at(data, "accumulated");
}

/// Infers the data position from another program's count of phases or steps. Returns false if there is none.
bool guess_position(State& state, const Plan& plan, ckpt::Checkpoint& checkpoint) {
  const Value root = checkpoint.root;
  if (const Value classy = root.get(kClassyRoot); classy.get("train_phase_idx").is(Kind::integer)) {
    // It is -1 before the first phase.
    const bool has_begun = classy.at("train_phase_idx").as_integer() >= 0;
    state.batch = has_begun ? (count_at(classy, "train_phase_idx") + 1) * plan.batches_per_phase : 0;
  } else if (const std::optional<std::int64_t> step = ckpt::training_step(root)) {
    state.batch = std::clamp<std::int64_t>(*step, 0, plan.batches()) * plan.batches_per_step;
    checkpoint.note(fmt::format(
        "the checkpoint has no data position, so training continues from its step count, {}", *step));
  } else if (root.get("epoch").is(Kind::integer)) {
    state.batch = count_at(root, "epoch") * plan.batches_per_phase;
    checkpoint.note(
        fmt::format("the checkpoint has no data position, so its \"epoch\", {}, is used as the number "
                    "of finished phases",
                    count_at(root, "epoch")));
  } else {
    checkpoint.note(
        "the checkpoint does not record how far training got, so the data and the schedule start from "
        "the beginning");
    return false;
  }
  state.step = state.batch / plan.batches_per_step;
  if (state.batch % plan.batches_per_step != 0)
    checkpoint.warn(
        "the checkpoint was saved between two optimizer steps, and lacks the accumulated gradients");
  return true;
}

void restore_optimizer(State& state, const ckpt::Checkpoint& checkpoint, Hyperparameters choice,
                       ShardReader& reader) {
  torch::optim::Optimizer& optimizer = state.updater->optimizer();
  ckpt::Tree tree;
  const Value configured = ckpt::torch::state_dict(tree, optimizer).at("param_groups");
  const std::vector<torch::optim::OptimizerParamGroup> groups = optimizer.param_groups();
  ckpt::torch::load_optimizer(optimizer, *state.model, checkpoint, reader.for_moments());
  if (choice == Hyperparameters::saved) return;

  const Value saved = ckpt::torch::state_dict(tree, optimizer).at("param_groups");
  for (std::size_t group = 0; group < groups.size(); ++group) {
    for (const auto& [name, value] : configured.at(group).dict()) {
      const std::string before = ckpt::repr(saved.at(group).at(name.text()));
      if (choice == Hyperparameters::must_agree && before != ckpt::repr(value) &&
          !state.updater->is_scheduled(group, name.text()))
        usage_error(
            "the checkpoint was trained with \"{}\" at {}, but the config has {}; pass --hyperparameters "
            "config to use the config's values, or --hyperparameters saved to keep the checkpoint's",
            name.text(), before, ckpt::repr(value));
    }
    if (choice == Hyperparameters::config)
      optimizer.param_groups()[group].set_options(groups[group].options().clone());
  }
}

/// Returns whether the checkpoint records its position.
bool restore_training(State& state, const Plan& plan, ckpt::Checkpoint& checkpoint, const Request& request,
                      const Group& group, ShardReader& reader) {
  if (has_part(checkpoint, ckpt::Role::optimizer)) {
    restore_optimizer(state, checkpoint, request.hyperparameters, reader);
  } else {
    checkpoint.warn("the checkpoint has no optimizer state, so the optimizer starts from scratch");
  }
  // A position means nothing in data that was made up for this trial.
  if (request.is_trial && request.config.is_improvised) return false;
  const Value data = checkpoint.root.get("data");
  if (data.get("global_batch").is_none()) return guess_position(state, plan, checkpoint);
  restore_own_position(state, plan, checkpoint);
  if (state.accumulated > 0) restore_gradients(state, data.at("gradients"), group, reader);
  return true;
}

}  // namespace

void restore(State& state, const Plan& plan, ckpt::Checkpoint& checkpoint, const Request& request,
             const Group& group, Outcome& outcome) {
  ckpt::in_file(checkpoint.origin.name, [&] {
    ShardReader reader(state);
    ckpt::torch::load_weights(*state.model, checkpoint, {.read_shard = reader.for_weights()});
    if (state.average) restore_average(state, checkpoint, reader);
    if (state.updater && restore_training(state, plan, checkpoint, request, group, reader))
      outcome.recorded_batch = state.batch;

    reader.verify(checkpoint.root, group);
  });
}

}  // namespace trainer
