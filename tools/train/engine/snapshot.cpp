#include "engine/snapshot.hpp"

#include "ckpt/ckpt.hpp"
#include "ckpt/torch.hpp"

#include "signals.hpp"

namespace trainer {
namespace {

using ckpt::Kind;
using ckpt::Value;

constexpr std::string_view kClassyRoot = "classy_state_dict";
constexpr std::string_view kClassyEmaHook = "ExponentialMovingAverageModelHook";

Value dict_of(ckpt::Tree& tree, std::initializer_list<std::pair<std::string_view, Value>> entries) {
  const Value dict = tree.dict();
  for (const auto& [key, value] : entries) tree.set(dict, key, value);
  return dict;
}

void write(const ckpt::Checkpoint& checkpoint, const std::filesystem::path& path) {
  {
    const ckpt::cli::DeferredSignals deferred;
    ckpt::save(checkpoint, path,
               {.format = ckpt::OutputFormat::torch,
                .overwrite = true,
                .run = {.cancel = &ckpt::cli::interrupted()}});
  }
  ckpt::cli::raise_deferred_signal();
}

/// ClassyVision's EMA calls a buffer `<module>_buffer_<name>`.
std::string classy_ema_name(const Model& model, std::string name) {
  return model.named_buffers().contains(name) ? name.replace(name.rfind('.'), 1, "_buffer_") : name;
}

Value classy_ema_state(ckpt::Tree& tree, const Model& model) {
  const Value state = tree.dict();
  for (const auto& [name, tensor] : ckpt::torch::named_weights(model))
    tree.set(state, classy_ema_name(model, name), tree.tensor(ckpt::torch::from_torch(tensor)));
  return state;
}

void restore_average(State& state, ckpt::Checkpoint& checkpoint) {
  ckpt::torch::load_weights(*state.average, checkpoint);
  if (const Value classy =
          checkpoint.root.get(kClassyRoot).get("hooks").get(kClassyEmaHook).get("ema_model_state");
      !classy.is_none()) {
    for (const auto& [name, tensor] : ckpt::torch::named_weights(*state.average)) {
      const Value saved = classy.get(classy_ema_name(*state.average, name));
      if (saved.is_none()) continue;
      if (saved.tensor().shape() != tensor.sizes().vec())
        usage_error("its EMA has \"{}\" in another shape than the model", name);
      tensor.detach().copy_(ckpt::torch::to_torch(saved.tensor()));
    }
  } else if (std::ranges::count(ckpt::find_parts(checkpoint.root), ckpt::Role::averaged_weights,
                                &ckpt::Part::role) > 0) {
    ckpt::torch::load_weights(*state.average, checkpoint, {.averaged = true});
  } else {
    checkpoint.note("it has no averaged weights, so the EMA starts from the model");
  }
}

std::int64_t count_at(Value holder, std::string_view key) {
  constexpr std::int64_t kMost = std::int64_t{1} << 40;
  const std::int64_t count = holder.at(key).as_integer();
  if (count < 0 || count > kMost) usage_error("its \"{}\" is {}", key, count);
  return count;
}

/// Each rank takes its own gradients. With other ranks than before, their mean gives the same step.
void restore_gradients(State& state, Value saved, const Group& group) {
  for (std::size_t index = 0; const Parameter& parameter : state.model->trainable()) {
    const Value by_rank = saved.at(index++);
    if (by_rank.is_none()) continue;
    const at::Tensor all = ckpt::torch::to_torch(by_rank.tensor());
    parameter.tensor.mutable_grad() =
        (all.size(0) == group.size() ? all[group.rank()] : all.mean(0)).view_as(parameter.tensor).clone();
  }
}

void restore_own_position(State& state, const Plan& plan, ckpt::Checkpoint& checkpoint, const Group& group) {
  const Value data = checkpoint.root.at("data");
  const std::int64_t global_batch = count_at(data, "global_batch");
  const auto samples = static_cast<double>(count_at(data, "batch")) * static_cast<double>(global_batch);
  const auto batch = static_cast<std::int64_t>(std::min(samples / static_cast<double>(plan.global_batch),
                                                        static_cast<double>(plan.batches_per_phase)));
  state.batch = (count_at(data, "phase") * plan.batches_per_phase) + batch;
  state.step = count_at(checkpoint.root, "step");
  state.seed = checkpoint.root.at("rng").at("seed").as_integer();
  if (global_batch != plan.global_batch) {
    checkpoint.warn(
        fmt::format("it was trained with a global batch of {0}, and this run has {1}; --global-batch {0} "
                    "keeps the trajectory",
                    global_batch, plan.global_batch));
  }
  state.accumulated = count_at(data, "accumulated");
  if (state.accumulated > 0) restore_gradients(state, data.at("gradients"), group);
}

/// Other programs' checkpoints count phases or steps.
void guess_position(State& state, const Plan& plan, ckpt::Checkpoint& checkpoint) {
  const Value root = checkpoint.root;
  if (const Value classy = root.get(kClassyRoot); classy.get("train_phase_idx").is(Kind::integer)) {
    state.batch =
        std::max<std::int64_t>(classy.at("train_phase_idx").as_integer() + 1, 0) * plan.batches_per_phase;
  } else if (const std::optional<std::int64_t> step = ckpt::training_step(root)) {
    state.batch = std::clamp<std::int64_t>(*step, 0, plan.batches()) * plan.batches_per_step;
    checkpoint.note(fmt::format("it has no data position; went on from its step count, {}", *step));
  } else if (root.get("epoch").is(Kind::integer)) {
    state.batch = count_at(root, "epoch") * plan.batches_per_phase;
    checkpoint.note(
        fmt::format("it has no data position; took its \"epoch\", {}, for the number of phases finished",
                    count_at(root, "epoch")));
  } else {
    checkpoint.note(
        "it does not say how far training had come, so data and schedule start from the beginning");
  }
  state.step = state.batch / plan.batches_per_step;
  if (state.batch % plan.batches_per_step != 0)
    checkpoint.warn(
        "it was saved between two optimizer steps, and lacks the gradients that had been accumulated");
}

}  // namespace

void save_last(const State& state, const Plan& plan, const Request& request, const Group& group) {
  ckpt::Checkpoint checkpoint;
  ckpt::Tree& tree = checkpoint.tree;
  const Value data = dict_of(tree, {{"phase", Value::integer(state.batch / plan.batches_per_phase)},
                                    {"batch", Value::integer(state.batch % plan.batches_per_phase)},
                                    {"global_batch", Value::integer(plan.global_batch)},
                                    {"accumulated", Value::integer(state.accumulated)}});
  if (state.accumulated > 0) {
    const Value gradients = tree.list();
    for (const Parameter& parameter : state.model->trainable()) {
      const at::Tensor& gradient = parameter.tensor.grad();
      gradients.items().push_back(
          gradient.defined() ? tree.tensor(ckpt::torch::from_torch(group.stack(gradient))) : Value());
    }
    tree.set(data, "gradients", gradients);
  }
  if (group.rank() != 0) return;

  const double where = static_cast<double>(state.batch) / static_cast<double>(plan.batches());
  checkpoint.root = dict_of(tree, {{"model", ckpt::torch::state_dict(tree, *state.model)},
                                   {"optimizer", ckpt::torch::state_dict(tree, state.updater->optimizer())},
                                   {"step", Value::integer(state.step)},
                                   {"schedule", dict_of(tree, {{"where", Value::real(where)}})},
                                   {"data", data},
                                   {"rng", dict_of(tree, {{"seed", Value::integer(state.seed)}})}});
  if (state.average) tree.set(checkpoint.root, "ema", ckpt::torch::state_dict(tree, *state.average));
  if (request.strategy != Strategy::single && !request.save_unwrapped) ckpt::add_prefix(checkpoint);
  write(checkpoint, last_checkpoint(request.folder));
}

void save_classy(const State& state, const Plan& plan, const Request& request, const PhaseReport& phase,
                 std::span<const double> losses) {
  ckpt::Checkpoint checkpoint;
  ckpt::Tree& tree = checkpoint.tree;
  const Value meters = tree.list();
  for (const auto& [name, values] : phase.meters) {
    const Value meter = meters.items().emplace_back(dict_of(tree, {{"name", tree.string(name)}}));
    for (const auto& [key, value] : values) tree.set(meter, key, Value::real(value));
  }
  const Value listed = tree.list();
  std::ranges::transform(losses, std::back_inserter(listed.items()), Value::real);
  const Value hooks = tree.dict();
  if (state.average) {
    tree.set(hooks, kClassyEmaHook,
             dict_of(tree, {{"ema_model_state", classy_ema_state(tree, *state.average)},
                            {"model_state", classy_ema_state(tree, *state.model)}}));
  }
  const std::int64_t tests_before = request.config.test ? phase.index / request.config.test_phase_period : 0;
  const std::int64_t phase_number = phase.index + tests_before + (phase.is_train ? 0 : 1);
  const Value model =
      dict_of(tree, {{"trunk", ckpt::torch::state_dict(tree, *state.model)}, {"heads", tree.dict()}});
  const Value task = dict_of(
      tree,
      {{"train", Value::boolean(phase.is_train)},
       {"base_model", dict_of(tree, {{"model", model}})},
       {"meters", meters},
       {"optimizer", dict_of(tree, {{"optim", ckpt::torch::state_dict(tree, state.updater->optimizer())}})},
       {"phase_idx", Value::integer(phase_number)},
       {"train_phase_idx", Value::integer(phase.index)},
       {"num_updates", Value::integer(state.batch * plan.global_batch)},
       {"losses", listed},
       {"hooks", hooks},
       {"loss", tree.dict()}});
  checkpoint.root = dict_of(tree, {{"input_args", Value()}, {kClassyRoot, task}});
  write(checkpoint, request.folder / fmt::format("model_phase-{}_end.torch", phase_number));
  write(checkpoint, request.folder / "checkpoint.torch");
}

void restore(State& state, const Plan& plan, ckpt::Checkpoint& checkpoint, const Group& group) {
  try {
    ckpt::torch::load_weights(*state.model, checkpoint);
    if (state.average) restore_average(state, checkpoint);
    if (!state.updater) return;
    if (std::ranges::count(ckpt::find_parts(checkpoint.root), ckpt::Role::optimizer, &ckpt::Part::role) > 0) {
      ckpt::torch::load_optimizer(state.updater->optimizer(), *state.model, checkpoint);
    } else {
      checkpoint.warn("it has no optimizer state, so the optimizer starts afresh");
    }
    if (checkpoint.root.get("data").get("global_batch").is_none()) {
      guess_position(state, plan, checkpoint);
    } else {
      restore_own_position(state, plan, checkpoint, group);
    }
  } catch (const ckpt::Error& error) {
    throw ckpt::Error(error.kind(), error.where().empty() ? checkpoint.origin.name : error.where(),
                      error.message());
  }
}

}  // namespace trainer
