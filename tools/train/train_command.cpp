#include <chrono>

#include "ckpt/text.hpp"

#include "commands.hpp"
#include "json.hpp"
#include "launch.hpp"
#include "training.hpp"
#include "units.hpp"

namespace trainer {
namespace {

using namespace ckpt::cli;

static_assert(kStrategyNames.size() == static_cast<std::size_t>(Strategy::fsdp) + 1);

std::string phase_text(const PhaseReport& phase) {
  std::string text =
      fmt::format("{:<5} {:>3}  loss {:<9.4g}", phase.is_train ? "train" : "test", phase.index, phase.loss);
  for (const auto& [meter, values] : phase.meters) {
    for (const auto& [name, value] : values) text += fmt::format("  {} {} {:.3f}", meter, name, value);
  }
  return text +
         fmt::format("  {} samples/s", count_text(static_cast<std::uint64_t>(phase.samples_per_second)));
}

Observer printing_observer(const Config& config, Console& console) {
  using std::chrono::steady_clock;
  const bool prints = !console.quiet() && !console.json();
  return {.on_step =
              [&config, &console, prints, next_status = steady_clock::now()](const StepReport& step) mutable {
                const bool logs = prints && config.log_freq && step.step % *config.log_freq == 0;
                if (!logs && steady_clock::now() < next_status) return;
                next_status = steady_clock::now() + std::chrono::milliseconds(100);
                const std::string text =
                    fmt::format("{:3.0f}%  phase {}  step {}  loss {:.4g}  lr {:.4g}  {} samples/s",
                                100 * step.where, step.phase, step.step, step.loss, step.learning_rate,
                                count_text(static_cast<std::uint64_t>(step.samples_per_second)));
                if (logs) {
                  console.line(text);
                  console.flush();
                } else {
                  console.status(text);
                }
              },
          .on_phase =
              [&console, prints](const PhaseReport& phase) {
                if (prints) console.line(phase_text(phase));
                console.flush();
              },
          .on_note = [&console](const ckpt::Note& note) { console.note(note); }};
}

/// A run without --layout classy, or one that stopped within a phase, leaves ClassyVision's file behind.
bool is_newest(const std::filesystem::path& classy, const std::filesystem::path& last) {
  if (std::error_code ignored; !std::filesystem::exists(last, ignored)) return true;
  const ckpt::Checkpoint own = ckpt::open(last);
  const ckpt::Checkpoint other = ckpt::open(classy);
  const ckpt::Value data = own.root.at("data");
  return data.at("batch").as_integer() == 0 &&
         data.at("phase").as_integer() ==
             other.root.at("classy_state_dict").at("train_phase_idx").as_integer() + 1;
}

class Train final : public TrainCommand {
 public:
  Exit run(Console& console) override {
    if (print_config_) {
      console.verbatim(default_config_text());
      return Exit::yes;
    }
    const std::optional<Rendezvous> joined = rendezvous_from_environment();
    request_ = {.config = read_config(config_path_),
                .global_batch = global_batch_,
                .threads = console.threads().value_or(1),
                .steps = steps_,
                .save_unwrapped = save_unwrapped_,
                .classy_layout = classy_layout_,
                .checkpoints_activations = checkpoints_activations_};
    settle_strategy(joined);
    settle_folder();
    if (resume_)
      request_.resume = [&] {
        return input_.open(*resume_, request_.config.test_only ? Need::weights : Need::everything, console);
      };

    const auto work = [&](const Rendezvous& rendezvous) {
      const Outcome outcome = run_rank(request_, rendezvous, printing_observer(request_.config, console));
      if (rendezvous.rank == 0) report(outcome, console);
      return Json();
    };
    if (joined) {
      with_short_errors([&] { work(*joined); });
    } else {
      launch(has_ranks(request_.strategy) ? static_cast<int>(request_.replicas) : 1, work);
    }
    return Exit::yes;
  }

 private:
  void settle_strategy(const std::optional<Rendezvous>& joined) {
    const Strategy by_count = joined || replicas_.value_or(1) > 1 ? Strategy::ddp : Strategy::single;
    const bool is_zero = request_.config.optimizer && request_.config.optimizer->is_zero;
    request_.strategy = strategy_ ? static_cast<Strategy>(*strategy_) : is_zero ? Strategy::zero : by_count;
    request_.replicas = replicas_.value_or(joined                                  ? joined->size
                                           : request_.strategy == Strategy::single ? 1
                                                                                   : 2);
    if (joined && !has_ranks(request_.strategy))
      usage_error("under torchrun the strategy must be ddp, zero or fsdp");
    if (request_.checkpoints_activations && request_.strategy != Strategy::fsdp)
      usage_error("--checkpoint-activations needs --strategy fsdp");
    if (joined && request_.replicas != joined->size)
      usage_error("--nproc is {}, but torchrun started {} ranks", request_.replicas, joined->size);
    if (request_.strategy == Strategy::single && request_.replicas != 1)
      usage_error("--strategy single is one process; for --nproc {} take dp or ddp", request_.replicas);
  }

  void settle_folder() {
    if (request_.config.test_only) return;
    request_.folder = folder_.value_or(request_.config.saving.folder);
    if (request_.folder.empty()) usage_error("name a folder for the checkpoints with --out");
    std::error_code ignored;
    const auto is_resumed = [&](const std::filesystem::path& path) {
      return resume_ && std::filesystem::equivalent(*resume_, path, ignored);
    };
    const std::filesystem::path file = last_checkpoint(request_.folder, false);
    const std::filesystem::path shards = last_checkpoint(request_.folder, true);
    const std::filesystem::path classy = request_.folder / "checkpoint.torch";
    if (overwrite_) return;
    if (std::filesystem::exists(file, ignored) && std::filesystem::exists(shards, ignored))
      usage_error("both {} and {} exist; move the one that you do not need, or pass --force", file.string(),
                  shards.string());
    const std::filesystem::path& last = std::filesystem::exists(shards, ignored) ? shards : file;
    if (is_resumed(last) || (is_resumed(classy) && is_newest(classy, last))) return;
    for (const std::filesystem::path& path : {last, classy}) {
      if (std::filesystem::exists(path, ignored))
        usage_error("{0} exists; pass --resume {0} to go on from it, or --force to replace it",
                    path.string());
    }
  }

  void report(const Outcome& outcome, Console& console) const {
    const std::string last = request_.folder.empty() ? "" : last_checkpoint(request_).string();
    if (console.json()) {
      Json result = {{"strategy", strategy_name(request_.strategy)},
                     {"nproc", request_.replicas},
                     {"checkpoint", last.empty() ? Json() : Json(last)}};
      result.update(outcome_json(outcome));
      console.result(std::move(result));
    } else if (!console.quiet() && !last.empty()) {
      console.print("wrote {} at step {}", last, outcome.step);
    }
    console.flush();
  }

  Request request_;
};

}  // namespace

std::string_view strategy_name(Strategy strategy) {
  return kStrategyNames.at(static_cast<std::size_t>(strategy));
}

Json outcome_json(const Outcome& outcome) {
  Json phases = Json::array();
  for (const PhaseReport& phase : outcome.phases) {
    phases.push_back({{"type", phase.is_train ? "train" : "test"},
                      {"index", phase.index},
                      {"loss", number_json(phase.loss)},
                      {"meters", phase.meters}});
  }
  return {{"first_batch", outcome.first_batch},
          {"step", outcome.step},
          {"seconds_per_batch", outcome.seconds_per_batch},
          {"phases", phases},
          {"losses", outcome.losses}};
}

CommandPtr train_command() {
  return std::make_unique<Train>();
}

}  // namespace trainer
