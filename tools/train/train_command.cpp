#include <chrono>

#include "base/text.hpp"
#include "commands.hpp"
#include "commands/json.hpp"
#include "io/locations.hpp"
#include "launch.hpp"
#include "run_folder.hpp"
#include "training.hpp"
#include "units.hpp"

namespace trainer {
namespace {

using namespace ckpt::cli;
using namespace ckpt::commands;

static_assert(kStrategyNames.size() == static_cast<std::size_t>(Strategy::fsdp) + 1);

std::string phase_text(const PhaseReport& phase) {
  std::string text =
      fmt::format("{:<5} {:>3}  loss {:<9.4g}", phase.is_train ? "train" : "test", phase.index, phase.loss);
  for (const auto& [meter, values] : phase.meters) {
    for (const auto& [name, value] : values) text += fmt::format("  {} {} {:.3f}", meter, name, value);
  }
  return text + fmt::format("  {} samples/s",
                            ckpt::count_text(static_cast<std::uint64_t>(phase.samples_per_second)));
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
                                ckpt::count_text(static_cast<std::uint64_t>(step.samples_per_second)));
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

class Train final : public TrainCommand {
 public:
  Exit run(Console& console) override {
    if (print_config_) {
      console.verbatim(default_config_text());
      return Exit::yes;
    }
    if (!resume_ && (config_wins_ || !opening_.is_default()))
      usage_error("--hyperparameters and the opening options need --resume");
    const std::optional<Rendezvous> joined = rendezvous_from_environment();
    const ExportedModelPtr model = model_path_ ? std::make_shared<ExportedModel>(*model_path_) : nullptr;
    request_ = {.config = read_config(config_path_, model),
                .global_batch = global_batch_,
                .threads = console.threads().value_or(1),
                .hyperparameters = !config_wins_   ? Hyperparameters::must_agree
                                   : *config_wins_ ? Hyperparameters::config
                                                   : Hyperparameters::saved,
                .steps = steps_,
                .save_unwrapped = save_unwrapped_,
                .classy_layout = classy_layout_,
                .checkpoints_activations = checkpoints_activations_};
    if (model && !request_.config.test_only) model->require_trainable();
    if (model && (!joined || joined->rank == 0)) {
      if (request_.config.is_improvised)
        console.note({ckpt::Note::Level::warning, "without a config, the model trains on made-up inputs"});
      if (request_.config.test) console.note({ckpt::Note::Level::info, model->describe_mode()});
    }
    settle_strategy(joined);
    settle_folder();
    if (resume_)
      request_.resume = [&] {
        return ckpt::commands::Opener(opening_, console.context())
            .open(*resume_, request_.config.test_only ? Need::weights : Need::everything);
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
      usage_error("--strategy single is one process; for --nproc {}, pass --strategy dp or ddp",
                  request_.replicas);
  }

  void settle_folder() {
    if (request_.config.test_only) return;
    request_.folder = folder_.value_or(request_.config.saving.folder);
    if (request_.folder.empty()) usage_error("name a folder for the checkpoints with --out");
    if (const ckpt::Location folder(request_.folder); !ckpt::scheme_of(folder.name()).empty())
      usage_error(
          "the trainer cannot save to {}; name a folder on disk, and upload a checkpoint with 'ckpt convert' "
          "or 'ckpt reshard'",
          folder.name());
    run_folder_.emplace(request_.folder, resume_, overwrite_);
    request_.replaces_checkpoint = run_folder_->require_usable();
    request_.claim_folder = [this] { run_folder_->claim(); };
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
  std::optional<RunFolder> run_folder_;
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
