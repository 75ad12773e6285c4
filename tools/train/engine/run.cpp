// The training loop.
#include "run.hpp"

#include <algorithm>
#include <climits>

#include <ATen/Parallel.h>
#include <malloc.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ckpt/save.hpp"
#include "ckpt/torch.hpp"

#include "base/fail.hpp"
#include "engine/autocast.hpp"
#include "engine/average.hpp"
#include "engine/dataset.hpp"
#include "engine/fit.hpp"
#include "engine/objective.hpp"
#include "engine/parallel.hpp"
#include "engine/precise_bn.hpp"
#include "engine/saver.hpp"
#include "engine/scatter.hpp"
#include "engine/snapshot.hpp"
#include "engine/tally.hpp"
#include "stores/access.hpp"
#include "workflows/target.hpp"

namespace trainer {
namespace {

/// Multiplying by large odd numbers keeps the seeds of neighbouring ranks, replicas and batches apart.
std::uint64_t seed_of_batch(const State& state, std::int64_t rank) {
  return (static_cast<std::uint64_t>(state.seed) * 0xD1B54A32D192ED03U) +
         (static_cast<std::uint64_t>(state.batch) * 0x9E3779B97F4A7C15U) +
         (static_cast<std::uint64_t>(rank) * 0xBF58476D1CE4E5B9U);
}

/// Each step frees and reallocates its gradients. By default glibc returns their pages to the system in
/// between, which is slow. FSDP is the exception: it saves memory only if the pages are returned.
void settle_allocator(Strategy strategy) {
  constexpr int kLargestFromHeap = 32 << 20;  // the most that glibc allows
  constexpr int kSmallerThanALayer = 256 << 10;
  // NOLINTBEGIN(concurrency-mt-unsafe): no thread has started
  ::mallopt(M_MMAP_THRESHOLD, strategy == Strategy::fsdp ? kSmallerThanALayer : kLargestFromHeap);
  ::mallopt(M_TRIM_THRESHOLD, INT_MAX);
  // NOLINTEND(concurrency-mt-unsafe)
}

/// Refuses what the graph of an exported model rules out.
void require_usable(const ExportedModel& model, const Request& request) {
  if (request.config.test_only && !request.is_trial) model.require_evaluable();
  if (!request.config.test_only) model.require_trainable();
  if (const std::string obstacle = model.obstacle_to_fsdp();
      request.strategy == Strategy::fsdp && !obstacle.empty())
    usage_error("{}: the model cannot run under fsdp, because {}; pass --strategy zero or ddp", model.name(),
                obstacle);
  const auto has_data = [](const ckpt::pt2::Weight& weight) { return weight.tensor.has_data(); };
  if (!request.resume && !std::ranges::all_of(model.program().weights, has_data))
    usage_error("{}: the model was exported on the meta device, so its weights must come from a checkpoint",
                model.name());
}

void save_outputs(const Values& outputs, const std::filesystem::path& path) {
  ckpt::Checkpoint saved;
  saved.root = saved.tree.list();
  for (const c10::IValue& output : outputs) {
    if (output.isTensor())
      saved.root.items().push_back(saved.tree.tensor(ckpt::torch::from_torch(output.toTensor())));
  }
  ckpt::save(saved, path);
}

class Run {
 public:
  Run(const Request& request, const Rendezvous& rendezvous, const Observer& observer)
      : request_(request),
        config_(request.config),
        group_(rendezvous),
        observer_(rendezvous.rank == 0 ? observer : Observer()) {
    if (config_.model.exported) require_usable(*config_.model.exported, request);
    make_datasets();
    std::optional<ckpt::Checkpoint> checkpoint;
    if (request.resume) checkpoint = request.resume();
    make_state(checkpoint);
    if (checkpoint) resume(*checkpoint);
    if (config_.test_only && !request.resume && !config_.model.exported)
      observer_.warn("without --resume, this tests random weights");
    if (request.strategy == Strategy::dp && config_.distributed.sync_batch_norm)
      usage_error(
          "\"batch_norm_sync_mode\" needs a process for each rank; pass --strategy ddp, or remove it from "
          "the config");
    if (request.strategy == Strategy::fsdp && config_.distributed.fp16_grad_compress)
      usage_error(
          "\"fp16_grad_compress\" is for ddp and zero; leave it out of the config to train under fsdp");
    if (state_.updater) parallel_ = make_parallel();
  }

  Outcome run() {
    outcome_.first_batch = state_.batch;
    if (config_.test_only) {
      for (std::int64_t phase = 0; phase < config_.num_epochs; ++phase) test_phase(phase);
    } else {
      train();
    }
    group_.barrier();
    outcome_.step = state_.step;
    std::ranges::sort(batch_seconds_);
    if (!batch_seconds_.empty()) outcome_.seconds_per_batch = batch_seconds_[batch_seconds_.size() / 2];
    return std::move(outcome_);
  }

 private:
  std::unique_ptr<Parallel> make_parallel() {
    if (request_.strategy == Strategy::dp)
      return data_parallel(state_.model, request_.replicas, [this] { return make_model(config_.model); });
    if (state_.shards) return fully_sharded(state_.model, *state_.shards, request_, group_);
    if (request_.fault == Fault::gradients_not_reduced) return std::make_unique<Parallel>(state_.model);
    return distributed_data_parallel(state_.model, config_.distributed, group_);
  }

  void make_datasets() {
    const std::optional<DatasetConfig>& evaluated =
        config_.test || !request_.is_trial ? config_.test : config_.train;
    const ExportedModelPtr& exported = config_.model.exported;
    if (evaluated && exported && !exported->can_evaluate() && !request_.is_trial) {
      if (!config_.is_improvised)
        observer_.warn("the test phases are skipped, since the graph cannot evaluate");
    } else if (evaluated) {
      test_.emplace(*evaluated, config_.model, evaluated->batchsize_per_replica, group_,
                    Dataset::Purpose::evaluation);
    }
    if (!config_.train) return;
    const std::int64_t global_batch =
        request_.global_batch.value_or(config_.train->batchsize_per_replica * request_.replicas);
    if (global_batch % group_.size() != 0)
      usage_error("a global batch of {} cannot be split evenly over {} ranks", global_batch, group_.size());
    train_.emplace(*config_.train, config_.model, global_batch / group_.size(), group_,
                   Dataset::Purpose::training);
    if (exported) require_batches_fit(*exported);
    const std::int64_t simulated = config_.simulated_global_batchsize.value_or(global_batch);
    if (simulated % global_batch != 0)
      usage_error("\"simulated_global_batchsize\" is {}, which is not a multiple of the global batch, {}",
                  simulated, global_batch);
    plan_ = {global_batch, train_->batches() / config_.train->phases_per_epoch, config_.train_phases(),
             simulated / global_batch};
    if (plan_.batches_per_phase == 0)
      usage_error("\"dataset.train.phases_per_epoch\" is more than the {} batches of an epoch",
                  train_->batches());
  }

  /// The last batch of an epoch may be the only one that does not fit, and would fail late.
  void require_batches_fit(const ExportedModel& model) const {
    for (const std::int64_t size : train_->batch_sizes()) {
      for (const at::Tensor& chunk : at::empty({size}).chunk(replicas_of_rank()))
        model.require_batch_of(chunk.size(0));
    }
  }

  [[nodiscard]] BatchNormSync batch_norm_sync() const {
    const DistributedConfig& distributed = config_.distributed;
    if (!distributed.sync_batch_norm) return {};
    const std::int64_t size = distributed.sync_group_size > 0 ? distributed.sync_group_size : group_.size();
    if (group_.size() % size != 0)
      usage_error("\"batch_norm_sync_group_size\" is {}, which does not divide the number of ranks, {}", size,
                  group_.size());
    return {&group_, size};
  }

  void make_state(std::optional<ckpt::Checkpoint>& checkpoint) {
    at::manual_seed(static_cast<std::uint64_t>(config_.seed + group_.rank()));
    state_.seed = config_.seed;
    state_.model = make_model(config_.model, batch_norm_sync());
    group_.broadcast(state_.model->parameters());
    std::optional<OptimizerPlan> optimizer;
    if (config_.optimizer) optimizer = plan_optimizer(config_, state_.model->trainable());
    if (checkpoint) {
      ckpt::in_file(checkpoint->origin.name, [&] {
        outcome_.wrappers = fit_keys(*checkpoint, *state_.model, config_.model);
        if (optimizer) follow_saved_optimizer(*optimizer, *checkpoint, *state_.model, request_);
      });
    }

    if (request_.strategy == Strategy::fsdp) state_.shards.emplace(*state_.model, group_);
    if (config_.ema) {
      state_.average = make_model(config_.model);
      if (state_.shards) state_.average_shards.emplace(*state_.average, group_);
      update_average(*state_.average, *state_.model, 0, true);
    }
    if (!optimizer) return;
    state_.updater.emplace(request_, std::move(*optimizer), state_.model->trainable(), group_);
    outcome_.parameter_names = state_.updater->names();
  }

  void resume(ckpt::Checkpoint& checkpoint) {
    restore(state_, plan_, checkpoint, request_, group_, outcome_);
    // Checkpoints that are trained from private weights must be private too.
    ckpt::Access access;
    for (const ckpt::Location& source :
         ckpt::rules_for(request_.folder, checkpoint.provenance->inputs, false).sources)
      access.limit_to(source.name());
    ::umask(::umask(0) | (ACCESSPERMS & ~access.allowed(::getegid())));
    state_.batch = request_.first_batch.value_or(state_.batch);
    if (state_.updater)
      state_.updater->refresh(Interval::epoch,
                              plan_.where(state_.batch - (state_.batch % plan_.batches_per_phase)));
    if (state_.updater && !request_.is_trial && state_.batch >= plan_.batches())
      checkpoint.note("the run is complete; raise \"num_epochs\" to train further");
    for (const ckpt::Note& note : checkpoint.notes) {
      if (observer_.on_note) observer_.on_note(note);
    }
  }

  void train() {
    saver_.start_run();
    group_.barrier();  // rank 0 has made the folder
    if (request_.steps) last_step_ = state_.step + std::min(*request_.steps, INT64_MAX - state_.step);
    if (request_.is_trial || !goes_on())
      test_phase(std::max<std::int64_t>((state_.batch / plan_.batches_per_phase) - 1, 0));
    while (goes_on()) {
      const std::int64_t phase = state_.batch / plan_.batches_per_phase;
      train_phase(phase);
      if (plan_.ends_a_period(phase, config_.test_phase_period) && ended_a_phase() && !request_.is_trial)
        test_phase(phase);
    }
    saver_.end_run();
    if (state_.step == 0 && state_.accumulated > 0)
      observer_.warn("no optimizer step was taken: the run is shorter than \"simulated_global_batchsize\"");
  }

  [[nodiscard]] bool goes_on() const {
    return state_.step < last_step_ && (request_.is_trial || state_.batch < plan_.batches());
  }
  [[nodiscard]] std::int64_t replicas_of_rank() const {
    return request_.strategy == Strategy::dp ? request_.replicas : 1;
  }
  [[nodiscard]] bool ended_a_phase() const { return plan_.is_between_phases(state_.batch); }

  void train_phase(std::int64_t phase) {
    state_.model->train();
    train_->shuffle(state_.seed + phase);
    Tally tally(config_.meters);
    const std::size_t first_loss = outcome_.losses.size();
    do {
      const auto start = std::chrono::steady_clock::now();
      train_batch(phase, tally);
      batch_seconds_.push_back(
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    } while (!ended_a_phase() && goes_on());
    if (ended_a_phase() && state_.batch < plan_.batches())
      state_.updater->refresh(Interval::epoch, plan_.where(state_.batch));
    if (ended_a_phase() && config_.precise_bn_samples) {
      recompute_statistics(*state_.model, state_.shards);
      if (state_.average) recompute_statistics(*state_.average, state_.average_shards);
    }
    end_phase(tally, true, phase, std::span(outcome_.losses).subspan(first_loss));
  }

  /// The `precise_bn` hook, which counts its samples for each rank as ClassyVision does.
  void recompute_statistics(Model& model, std::optional<Shards>& shards) {
    const std::int64_t batch = (plan_.global_batch + request_.replicas - 1) / request_.replicas;
    const std::int64_t batches =
        std::min((config_.precise_bn_samples.value() + batch - 1) / batch, train_->batches());
    model.generator.set_current_seed(seed_of_batch(state_, group_.rank()));
    recompute_batch_norm(model, batches, [&](std::int64_t index) {
      const Autocast autocast(config_.autocast);
      const Values inputs = train_->batch(index).inputs;

      // As in training, only the first replica's share of a batch reaches the statistics.
      const Values own = scatter(c10::ivalue::Tuple::create(inputs), replicas_of_rank())
                             .front()
                             .toTupleRef()
                             .elements()
                             .vec();
      std::ignore = shards ? shards->evaluate(model, own) : model.forward(own);
    });
  }

  void train_batch(std::int64_t phase, Tally& tally) {
    at::Generator& generator = state_.model->generator;
    generator.set_current_seed(seed_of_batch(state_, group_.rank()));
    // Shuffled data restarts in each phase. Unshuffled data continues through all phases of an epoch.
    const std::int64_t phases_in_turn = config_.train->use_shuffle ? 1 : config_.train->phases_per_epoch;
    Batch batch = train_->batch(state_.batch % (plan_.batches_per_phase * phases_in_turn));
    const MixingShares shares = config_.mixup
                                    ? mix_inputs(*config_.mixup, batch.inputs.front().toTensor(), generator)
                                    : MixingShares();
    const bool completes_step = ++state_.accumulated >= plan_.batches_per_step;
    Values outputs;
    {
      const Autocast autocast(config_.autocast);
      outputs = parallel_->forward(batch.inputs, completes_step);
    }
    const Score score = score_of(config_, outputs, batch, shares);
    const double value = outcome_.losses.emplace_back(score.loss.item<double>());
    // A trial goes on, and reports such a loss as a failed check.
    if (!std::isfinite(value) && !request_.is_trial)
      usage_error("the loss is {} at step {}; the last checkpoint is unchanged", value, state_.step);
    parallel_->backward(score.loss);
    tally.add(score);

    const double where = plan_.where(state_.batch++);
    if (completes_step) {
      state_.updater->step(where, std::exchange(state_.accumulated, 0));
      ++state_.step;
    }
    if (state_.average)
      update_average(*state_.average, *state_.model, config_.ema->decay, config_.ema->consider_bn_buffers);
    if (completes_step && observer_.on_step) {
      observer_.on_step({phase, state_.step, where, value, state_.updater->learning_rate(),
                         tally.samples_per_second() * static_cast<double>(group_.size())});
    }
  }

  void test_phase(std::int64_t phase) {
    if (!test_) return;
    Model& model = state_.average ? *state_.average : *state_.model;
    if (config_.distributed.broadcast_buffers != BufferBroadcast::disabled) group_.broadcast(model.buffers());
    model.eval();
    model.generator.set_current_seed(0);
    std::optional<Shards>& shards = state_.average ? state_.average_shards : state_.shards;
    Tally tally(config_.meters);
    std::vector<double> losses;
    for (std::int64_t index = 0; index < test_->batches(); ++index) {
      const at::NoGradGuard no_grad;
      const Autocast autocast(config_.autocast);
      const Batch batch = test_->batch(index);
      const Values outputs = shards ? shards->evaluate(model, batch.inputs) : model.forward(batch.inputs);
      if (index == 0 && group_.rank() == 0 && !request_.outputs_file.empty())
        save_outputs(outputs, request_.outputs_file);
      const Score score = score_of(config_, outputs, batch);
      losses.push_back(score.loss.item<double>());
      tally.add(score);
    }
    // Ranks may have different numbers of test batches, so others may still need this rank's shards.
    for (std::int64_t index = test_->batches(); shards && index < test_->most_batches(); ++index)
      std::ignore = shards->evaluate(model, {});
    end_phase(tally, false, phase, losses);
  }

  void end_phase(const Tally& tally, bool is_train, std::int64_t phase, std::span<const double> losses) {
    PhaseReport& report = outcome_.phases.emplace_back(tally.report(group_));
    report.is_train = is_train;
    report.index = phase;
    if (observer_.on_phase) observer_.on_phase(report);
    if (config_.test_only && !request_.is_trial && !std::isfinite(report.loss))
      usage_error("the test loss is {}", report.loss);
    saver_.end_phase(report, losses);
  }

  const Request& request_;
  const Config& config_;
  Group group_;
  Observer observer_;
  Plan plan_;
  std::optional<Dataset> train_;
  std::optional<Dataset> test_;
  State state_;
  Saver saver_{request_, state_, plan_, group_, observer_};
  std::unique_ptr<Parallel> parallel_;
  std::int64_t last_step_ = INT64_MAX;
  std::vector<double> batch_seconds_;
  Outcome outcome_;
};

}  // namespace

Outcome run_rank(const Request& request, const Rendezvous& rendezvous, const Observer& observer) {
  settle_allocator(request.strategy);
  at::set_num_threads(static_cast<int>(request.threads));
  return Run(request, rendezvous, observer).run();
}

}  // namespace trainer
