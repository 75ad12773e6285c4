#include <algorithm>

#include <fmt/ranges.h>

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
                    {"difference", number_json(proof.difference.largest)},
                    {"differing", proof.holds() ? std::vector<std::string>() : proof.difference.paths},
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
    table.row({proof.strategy, proof.check, fmt::format("{:.2g}", proof.difference.largest),
               fmt::format("{:.2g}", proof.tolerance), proof.control,
               fmt::format("{:.2g}", proof.control_difference),
               proof.passed()
                   ? Table::Cell("pass", Style::green)
                   : Table::Cell(proof.holds() ? "FAIL: the control passed" : "FAIL", Style::red)});
  }
  table.print(console);
  for (const Proof& proof : proofs) {
    const std::vector<std::string>& paths = proof.difference.paths;
    if (proof.holds() || paths.empty()) continue;
    console.print(
        "{}: the first difference is at {}{}", proof.check, paths.front(),
        paths.size() == 1 ? "" : ", followed by " + ckpt::list_some(std::span(paths).subspan(1), 6));
  }
}

std::string evaluation_text(const Json& evaluation) {
  const Json& loss = evaluation.at("loss");
  std::string text =
      "loss " + (loss.is_number() ? fmt::format("{:.6g}", loss.get<double>()) : loss.get<std::string>());
  for (const auto& [meter, values] : evaluation.at("meters").items()) {
    for (const auto& [name, value] : values.items())
      text += fmt::format(", {}top-{} {:.3f}%", meter == "accuracy" ? "" : meter + ' ',
                          name.substr(name.find('_') + 1), 100 * value.get<double>());
  }
  return text;
}

void print_trial(const std::string& path, const std::string& heading, const Trial& trial, std::int64_t ranks,
                 Console& console) {
  const Json& outcome = trial.outcome;
  console.print("{}: {}", path,
                trial.wrappers.names.empty()
                    ? "loads strictly"
                    : fmt::format("loads only once the wrappers are removed from its keys: {}",
                                  fmt::join(trial.wrappers.names, " ")));
  console.print("{}: {}", heading, evaluation_text(outcome.at("phases").front()));
  const Json& losses = outcome.at("losses");
  if (losses.empty()) return;
  const auto as_number = [](const Json& loss) { return loss.is_number() ? loss.get<double>() : NAN; };
  console.print("{} under ddp on {}: loss {:.4g} to {:.4g}", ckpt::counted(losses.size(), "batch", "batches"),
                ckpt::counted(static_cast<std::uint64_t>(ranks), "rank"), as_number(losses.front()),
                as_number(losses.back()));
}

class Verify final : public VerifyCommand {
 public:
  Exit run(Console& console) override {
    if (model_path_) model_ = std::make_shared<ExportedModel>(*model_path_);
    // The archive holds weights too.
    if (path_.empty() && model_ && (data_ || other_)) path_ = *model_path_;
    if (path_.empty() && (!config_path_.empty() || other_ || data_ || ranks_ || steps_ || global_batch_ ||
                          !opening_.is_default()))
      usage_error("these options need a CHECKPOINT to verify");

    const Trial trial =
        path_.empty()
            ? prove_operations(model_,
                               [&](const std::string& strategy) { console.status("verifying " + strategy); })
            : try_given(console);
    console.notes(trial.notes);

    const bool passed = std::ranges::all_of(trial.proofs, &Proof::passed);
    if (console.json()) {
      console.result({{"passed", passed},
                      {"mode", model_ ? Json(ckpt::pt2::mode_name(model_->traits().mode)) : Json()},
                      {"wrappers", trial.wrappers.names},
                      {"checks", proofs_json(trial.proofs)},
                      {"trial", trial.outcome}});
    } else if (!console.quiet()) {
      if (model_) console.line(model_->describe_mode());
      if (!path_.empty()) print_trial(path_, evaluation_heading(), trial, ranks_.value_or(kRanks), console);
      if (!trial.proofs.empty()) print_proofs(trial.proofs, console);
    }
    return passed ? Exit::yes : Exit::no;
  }

 private:
  static constexpr std::int64_t kRanks = 2;
  static constexpr std::int64_t kSteps = 5;

  [[nodiscard]] std::string evaluation_heading() const {
    if (data_) return "evaluation on " + *data_;
    if (model_ && config_path_.empty()) return "forward pass on made-up inputs";
    return model_ && !model_->can_evaluate() ? "forward pass" : "evaluation";
  }

  [[nodiscard]] Config settled_config() const {
    Config config = read_config(config_path_, model_);
    if (config.test_only)
      usage_error(
          "{}: the config sets \"test_only\", so there are no training steps to verify; use `ckpt train` to "
          "evaluate with it",
          config_path_);
    if (!config.test) config.test = config.train;
    if (data_) {
      if (model_) model_->require_evaluable();
      config.test = {.source = StoredTensors{.path = *data_},
                     .batchsize_per_replica = config.test.value().batchsize_per_replica};
      config.meters = {{.name = "accuracy", .topk = {1, 5}, .is_optional = true}};
    }
    if (model_ && model_->traits().mode == ckpt::pt2::Mode::eval) {
      if (steps_) model_->require_trainable();
      config.reduce_to_evaluation();
    }
    return config;
  }

  Trial try_given(Console& console) const {
    const ckpt::commands::Opener inputs(opening_, console.context());
    const auto opener = [&inputs](const std::string& path) -> OpenCheckpoint {
      return [&inputs, path] { return inputs.open_one_of_several(path, Need::everything); };
    };
    std::vector<ckpt::Checkpoint> opened;
    opened.push_back(opener(path_)());
    if (other_) opened.push_back(opener(*other_)());
    inputs.require_options_used(std::exchange(opened, {}));
    const Request request{.config = settled_config(),
                          .strategy = Strategy::ddp,
                          .replicas = ranks_.value_or(kRanks),
                          .global_batch = global_batch_,
                          .threads = console.threads().value_or(1),
                          .resume = opener(path_),
                          .takes_saved_optimizer = config_path_.empty(),
                          .steps = steps_.value_or(kSteps),
                          .is_trial = true};
    return try_checkpoint(request, other_ ? opener(*other_) : OpenCheckpoint());
  }

  ExportedModelPtr model_;
};

}  // namespace

CommandPtr verify_command() {
  return std::make_unique<Verify>();
}

}  // namespace trainer
