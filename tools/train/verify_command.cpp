#include <algorithm>

#include "base/text.hpp"
#include "commands.hpp"
#include "commands/json.hpp"
#include "proofs.hpp"
#include "table.hpp"
#include "training.hpp"

namespace trainer {
namespace {

using namespace ckpt::cli;
using namespace ckpt::commands;

Json proofs_json(const std::vector<Proof>& proofs) {
  Json list = Json::array();
  for (const Proof& proof : proofs) {
    list.push_back({{"strategy", proof.strategy},
                    {"check", proof.check},
                    {"difference", number_json(proof.difference)},
                    {"tolerance", proof.tolerance},
                    {"control", proof.control},
                    {"control_difference", number_json(proof.control_difference)},
                    {"passed", proof.passed()}});
  }
  return list;
}

void print_proofs(const std::vector<Proof>& proofs, Console& console) {
  Table table("<<>><><", {3, 5});
  table.heading({"strategy", "check", "difference", "allowed", "control", "difference", "result"});
  for (const Proof& proof : proofs) {
    table.row({proof.strategy, proof.check, fmt::format("{:.2g}", proof.difference),
               fmt::format("{:.2g}", proof.tolerance), proof.control,
               fmt::format("{:.2g}", proof.control_difference),
               proof.passed()
                   ? Table::Cell("pass", Style::green)
                   : Table::Cell(proof.holds() ? "FAIL: the control passed" : "FAIL", Style::red)});
  }
  table.print(console);
}

void print_trial(const std::string& path, const Trial& trial, std::int64_t ranks, Console& console) {
  const Json& outcome = trial.outcome;
  const Json& evaluation = outcome.at("phases").front();
  console.print("{}: {}", path,
                trial.wrapped_key.empty() ? "loads strictly"
                                          : "loads only once the wrappers are removed from its keys");
  console.print("evaluation: loss {}, meters {}", evaluation.at("loss").dump(),
                evaluation.at("meters").dump());
  const Json& losses = outcome.at("losses");
  if (losses.empty()) return;
  console.print("{} under ddp on {}: loss {:.4g} to {:.4g}", ckpt::counted(losses.size(), "batch", "batches"),
                ckpt::counted(static_cast<std::uint64_t>(ranks), "rank"), losses.front().get<double>(),
                losses.back().get<double>());
}

class Verify final : public VerifyCommand {
 public:
  Exit run(Console& console) override {
    Trial trial;
    if (path_.empty()) {
      if (!config_path_.empty() || other_ || ranks_ || steps_ || global_batch_ || !opening_.is_default())
        usage_error("these options need a CHECKPOINT to verify");
      trial.proofs =
          prove_operations([&](const std::string& strategy) { console.status("verifying " + strategy); });
    } else {
      trial = try_given(console);
    }
    console.notes(trial.notes);
    const bool passed = std::ranges::all_of(trial.proofs, &Proof::passed);
    if (console.json()) {
      console.result({{"passed", passed}, {"checks", proofs_json(trial.proofs)}, {"trial", trial.outcome}});
    } else if (!console.quiet()) {
      if (!path_.empty()) print_trial(path_, trial, ranks_.value_or(kRanks), console);
      if (!trial.proofs.empty()) print_proofs(trial.proofs, console);
    }
    return passed ? Exit::yes : Exit::no;
  }

 private:
  static constexpr std::int64_t kRanks = 2;
  static constexpr std::int64_t kSteps = 5;

  Trial try_given(Console& console) const {
    const ckpt::commands::Opener inputs(opening_, console.context());
    const auto opener = [&inputs](const std::string& path) -> OpenCheckpoint {
      return [&inputs, path] { return inputs.open_one_of_several(path, Need::everything); };
    };
    std::vector<ckpt::Checkpoint> opened;
    opened.push_back(opener(path_)());
    if (other_) opened.push_back(opener(*other_)());
    inputs.require_options_used(std::exchange(opened, {}));
    const Request request{.config = read_config(config_path_),
                          .strategy = Strategy::ddp,
                          .replicas = ranks_.value_or(kRanks),
                          .global_batch = global_batch_,
                          .threads = console.threads().value_or(1),
                          .resume = opener(path_),
                          .steps = steps_.value_or(kSteps),
                          .is_trial = true};
    if (request.config.test_only)
      usage_error(
          "{}: the config sets \"test_only\", so there are no training steps to verify; use `ckpt train` "
          "to evaluate with it",
          config_path_);
    return try_checkpoint(request, other_ ? opener(*other_) : OpenCheckpoint());
  }
};

}  // namespace

CommandPtr verify_command() {
  return std::make_unique<Verify>();
}

}  // namespace trainer
