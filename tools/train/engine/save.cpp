#include <ranges>

#include "ckpt/ckpt.hpp"
#include "ckpt/torch.hpp"

#include "engine/snapshot.hpp"
#include "signals.hpp"

namespace trainer {
namespace {

using ckpt::Value;

constexpr std::string_view kClassyLatest = "checkpoint.torch";
constexpr std::string_view kClassyPhasePrefix = "model_phase-";
constexpr std::string_view kClassyPhaseSuffix = "_end.torch";

Value dict_of(ckpt::Tree& tree, std::initializer_list<std::pair<std::string_view, Value>> entries) {
  const Value dict = tree.dict();
  for (const auto& [key, value] : entries) tree.set(dict, key, value);
  return dict;
}

/// Defers signals until the temporary files have been removed.
void write_with_signals_deferred(const Request& request, bool may_replace,
                                 const std::function<void(ckpt::SaveOptions)>& write) {
  {
    const ckpt::cli::DeferredSignals deferred;
    write({.format = ckpt::OutputFormat::torch,
           .overwrite = may_replace,
           .sync = request.syncs,
           .run = {.cancel = &ckpt::cli::interrupted()}});
  }
  ckpt::cli::raise_deferred_signal();
}

std::string write_file(const Request& request, const ckpt::Checkpoint& checkpoint,
                       const std::filesystem::path& path, bool may_replace = true,
                       const std::optional<std::string>& replaced_version = std::nullopt) {
  std::string version;
  write_with_signals_deferred(request, may_replace, [&](ckpt::SaveOptions options) {
    options.replaced_version = replaced_version;
    version = ckpt::save(checkpoint, path, options).version;
  });
  return version;
}

/// Presents this rank's rows of a parameter, a gradient or a moment as the full tensor.
Value as_whole(Value shard, const Shards::Cut& cut) {
  ckpt::Tensor& tensor = shard.tensor_object().tensor;
  if (!tensor.shape().empty()) tensor = ckpt::whole_of_shard(tensor, cut.own.first, cut.shape.front());
  return shard;
}

Value weights_of(ckpt::Tree& tree, const Model& model, const std::optional<Shards>& shards,
                 const Group& group) {
  const Value weights = ckpt::torch::state_dict(tree, model);
  if (!shards) return weights;
  for (const auto& [name, tensor] : ckpt::torch::named_weights(model)) {
    if (const Shards::Cut* cut = shards->cut_of(tensor)) {
      as_whole(weights.at(name), *cut);
      continue;
    }
    // Each rank also writes some rows of each buffer, and all those rows must have rank 0's values.
    const at::Tensor first_ranks = tensor.clone();
    group.broadcast({first_ranks});
    weights.at(name).tensor_object().tensor = ckpt::torch::from_torch(first_ranks);
  }
  return weights;
}

Value optimizer_of(ckpt::Tree& tree, const State& state) {
  const Value saved = ckpt::torch::state_dict(tree, state.updater->optimizer());
  if (!state.shards) return saved;
  for (std::int64_t index = 0; const auto& group : state.updater->optimizer().param_groups()) {
    for (const at::Tensor& parameter : group.params()) {
      const Value* moments = saved.at("state").dict().find(Value::integer(index++));
      if (moments == nullptr) continue;
      for (const auto& [name, moment] : moments->dict()) as_whole(moment, *state.shards->cut_of(parameter));
    }
  }
  return saved;
}

/// The accumulated gradients of all ranks, stacked. Under FSDP they are already averaged and sharded.
Value waiting_gradients(ckpt::Tree& tree, const State& state, const Group& group) {
  const Value gradients = tree.list();
  for (const Parameter& parameter : state.model->trainable()) {
    const at::Tensor& gradient = parameter.tensor.grad();
    Value& saved = gradients.items().emplace_back();
    if (!gradient.defined()) continue;
    saved = state.shards ? as_whole(tree.tensor(ckpt::torch::from_torch(gradient)),
                                    *state.shards->cut_of(parameter.tensor))
                         : tree.tensor(ckpt::torch::from_torch(group.stack(gradient)));
  }
  return gradients;
}

void write_shards(ckpt::Checkpoint& checkpoint, const State& state, const Request& request,
                  const Group& group, std::string_view prefix, bool may_replace) {
  ckpt::ParameterGroups names = state.updater->names();
  for (std::string& name : names | std::views::join) name.insert(0, prefix);
  write_with_signals_deferred(request, may_replace, [&](ckpt::SaveOptions options) {
    options.team = group.team();
    ckpt::reshard(checkpoint, last_checkpoint(request),
                  {.layout = state.shards ? ckpt::ShardLayout::dcp : ckpt::ShardLayout::zero,
                   .world_size = group.size(),
                   .parameters = names,
                   .order = ckpt::ParameterOrder::saved,
                   .partition_order = state.updater->partition_order(),
                   .ranks_hold_shards = true,
                   .save = options});
  });
}

Value classy_ema_state(ckpt::Tree& tree, const Model& model, Value weights) {
  const Value state = tree.dict();
  for (const auto& [name, tensor] : weights.dict())
    tree.set(state, classy_ema_name(model, name.text()), tensor);
  return state;
}

}  // namespace

std::string save_last(const State& state, const Plan& plan, const Request& request, const Group& group,
                      bool may_replace, const std::string& replaced_version) {
  ckpt::Checkpoint checkpoint;
  ckpt::Tree& tree = checkpoint.tree;
  const Value data = dict_of(tree, {{"phase", Value::integer(state.batch / plan.batches_per_phase)},
                                    {"batch", Value::integer(state.batch % plan.batches_per_phase)},
                                    {"global_batch", Value::integer(plan.global_batch)},
                                    {"accumulated", Value::integer(state.accumulated)}});
  if (state.accumulated > 0) tree.set(data, "gradients", waiting_gradients(tree, state, group));
  const bool sharded = is_sharded(request.strategy);
  if (!sharded && group.rank() != 0) return {};

  const double where = static_cast<double>(state.batch) / static_cast<double>(plan.batches());
  checkpoint.root = dict_of(tree, {{"model", weights_of(tree, *state.model, state.shards, group)},
                                   {"optimizer", optimizer_of(tree, state)},
                                   {"step", Value::integer(state.step)},
                                   {"schedule", dict_of(tree, {{"where", Value::real(where)}})},
                                   {"data", data},
                                   {"rng", dict_of(tree, {{"seed", Value::integer(state.seed)}})}});
  if (state.average)
    tree.set(checkpoint.root, "ema", weights_of(tree, *state.average, state.average_shards, group));
  // As in Python, FSDP adds no prefix.
  const bool is_wrapped = request.strategy != Strategy::single && !state.shards && !request.save_unwrapped;
  if (is_wrapped) ckpt::add_prefix(checkpoint);
  if (!sharded)
    return write_file(request, checkpoint, last_checkpoint(request), may_replace, replaced_version);
  write_shards(checkpoint, state, request, group, is_wrapped ? "module." : "", may_replace);
  return {};
}

void save_classy(const State& state, const Plan& plan, const Request& request, const PhaseReport& phase,
                 std::span<const double> losses) {
  // Reopening the checkpoint merges the shards without holding them in memory.
  ckpt::Checkpoint checkpoint = ckpt::open(last_checkpoint(request));
  ckpt::strip_prefix(checkpoint, {.keep_inner_modules = true});
  ckpt::arrange_optimizers(checkpoint,
                           {.keys = ckpt::OptimizerKeys::index, .order = ckpt::ParameterOrder::saved});
  const Value last = checkpoint.root;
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
             dict_of(tree, {{"ema_model_state", classy_ema_state(tree, *state.model, last.at("ema"))},
                            {"model_state", classy_ema_state(tree, *state.model, last.at("model"))}}));
  }
  const std::int64_t tests_before = request.config.test ? phase.index / request.config.test_phase_period : 0;
  const std::int64_t phase_number = phase.index + tests_before + (phase.is_train ? 0 : 1);
  const Value model = dict_of(tree, {{"trunk", last.at("model")}, {"heads", tree.dict()}});
  const Value task = dict_of(tree, {{"train", Value::boolean(phase.is_train)},
                                    {"base_model", dict_of(tree, {{"model", model}})},
                                    {"meters", meters},
                                    {"optimizer", dict_of(tree, {{"optim", last.at("optimizer")}})},
                                    {"phase_idx", Value::integer(phase_number)},
                                    {"train_phase_idx", Value::integer(phase.index)},
                                    {"num_updates", Value::integer(state.batch * plan.global_batch)},
                                    {"losses", listed},
                                    {"hooks", hooks},
                                    {"loss", tree.dict()}});
  checkpoint.root = dict_of(tree, {{"input_args", Value()}, {kClassyRoot, task}});
  write_file(request, checkpoint,
             request.folder / fmt::format("{}{}{}", kClassyPhasePrefix, phase_number, kClassyPhaseSuffix));
  write_file(request, checkpoint, request.folder / kClassyLatest);
}

std::vector<std::string> classy_files_in(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    if (name == kClassyLatest || (name.starts_with(kClassyPhasePrefix) && name.ends_with(kClassyPhaseSuffix)))
      names.push_back(name);
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace trainer
