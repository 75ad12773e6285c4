// The training loop.
#include "run.hpp"

#include <algorithm>
#include <climits>

#include <ATen/Parallel.h>
#include <malloc.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/autocast.hpp"
#include "engine/average.hpp"
#include "engine/objective.hpp"
#include "engine/parallel.hpp"
#include "engine/saver.hpp"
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

class Run {
 public:
  Run(const Request& request, const Rendezvous& rendezvous, const Observer& observer)
      : request_(request),
        config_(request.config),
        group_(rendezvous),
        observer_(rendezvous.rank == 0 ? observer : Observer()) {
    make_datasets();
    make_state();
    if (request.resume) resume();
    if (config_.test_only && !request.resume) observer_.warn("without --resume, this tests random weights");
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
      return data_parallel(state_.model, request_.replicas,
                           [this] { return make_model(config_.model, nullptr); });
    if (state_.shards) return fully_sharded(state_.model, *state_.shards, request_, group_);
    if (request_.fault == Fault::gradients_not_reduced) return std::make_unique<Parallel>(state_.model);
    return distributed_data_parallel(state_.model, config_.distributed, group_);
  }

  void make_datasets() {
    const std::optional<DatasetConfig>& evaluated =
        config_.test || !request_.is_trial ? config_.test : config_.train;
    if (evaluated) test_.emplace(*evaluated, evaluated->batchsize_per_replica, group_, /*even=*/false);
    if (!config_.train) return;
    const std::int64_t global_batch =
        request_.global_batch.value_or(config_.train->batchsize_per_replica * request_.replicas);
    if (global_batch % group_.size() != 0)
      usage_error("a global batch of {} cannot be split evenly over {} ranks", global_batch, group_.size());
    train_.emplace(*config_.train, global_batch / group_.size(), group_, /*even=*/true);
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

  void make_state() {
    at::manual_seed(static_cast<std::uint64_t>(config_.seed + group_.rank()));
    state_.seed = config_.seed;
    state_.model = make_model(config_.model, config_.distributed.sync_batch_norm ? &group_ : nullptr);
    group_.broadcast(state_.model->parameters());
    if (request_.strategy == Strategy::fsdp) state_.shards.emplace(*state_.model, group_);
    if (config_.ema) {
      state_.average = make_model(config_.model, nullptr);
      if (state_.shards) state_.average_shards.emplace(*state_.average, group_);
      update_average(*state_.average, *state_.model, 0, true);
    }
    if (config_.optimizer) state_.updater.emplace(request_, state_.model->trainable(), group_);
  }

  void resume() {
    ckpt::Checkpoint checkpoint = request_.resume();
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
    end_phase(tally, true, phase, std::span(outcome_.losses).subspan(first_loss));
  }

  void train_batch(std::int64_t phase, Tally& tally) {
    at::Generator& generator = state_.model->generator;
    generator.set_current_seed(seed_of_batch(state_, group_.rank()));
    // Shuffled data restarts in each phase. Unshuffled data continues through all phases of an epoch.
    const std::int64_t phases_in_turn = config_.train->use_shuffle ? 1 : config_.train->phases_per_epoch;
    const auto [input, target] = train_->batch(state_.batch % (plan_.batches_per_phase * phases_in_turn));
    const std::optional<double> share =
        config_.mixup ? std::optional(draw_mixup_share(*config_.mixup, generator)) : std::nullopt;
    const bool completes_step = ++state_.accumulated >= plan_.batches_per_step;
    at::Tensor logits;
    {
      const Autocast autocast(config_.autocast);
      logits = parallel_->forward(share ? mix(input, *share) : input, completes_step);
    }
    const at::Tensor loss = loss_of(config_, logits, target, share);
    const double value = outcome_.losses.emplace_back(loss.item<double>());
    if (!std::isfinite(value))
      usage_error("the loss is {} at step {}; the last checkpoint is unchanged", value, state_.step);
    parallel_->backward(loss);
    tally.add(logits, target, value);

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
    std::optional<Shards>& shards = state_.average ? state_.average_shards : state_.shards;
    Tally tally(config_.meters);
    std::vector<double> losses;
    for (std::int64_t index = 0; index < test_->batches(); ++index) {
      const at::NoGradGuard no_grad;
      const Autocast autocast(config_.autocast);
      const auto [input, target] = test_->batch(index);
      const at::Tensor logits = shards ? shards->evaluate(model, input) : model.forward(input);
      tally.add(logits, target,
                losses.emplace_back(loss_of(config_, logits, target, std::nullopt).item<double>()));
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
