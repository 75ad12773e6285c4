// `ckpt verify CHECKPOINT`: tests a user's checkpoint, and compares it with the one it was converted from.
#include <cmath>
#include <ranges>

#include "ckpt/ckpt.hpp"

#include "base/text.hpp"
#include "commands.hpp"
#include "experiment.hpp"
#include "outputs_proof.hpp"
#include "pytorch/roles.hpp"
#include "tree/paths.hpp"

namespace trainer {
namespace {

void add_failure(Trial& trial, const Request& request, std::string check, Gap difference = {HUGE_VAL}) {
  trial.proofs.push_back({.strategy = std::string(strategy_name(request.strategy)),
                          .check = std::move(check),
                          .difference = std::move(difference),
                          .control = "none"});
}

std::vector<std::string> paths_of_copies(const ckpt::Checkpoint& checkpoint) {
  std::vector<std::string> paths;
  for (const ckpt::Part& part : ckpt::find_parts(checkpoint.root)) {
    if (part.is_copy() && !part.path.empty()) paths.push_back(part.path);
  }
  return paths;
}

ckpt::Checkpoint plain_weights_at(const OpenCheckpoint& open, const std::string& path) {
  ckpt::Checkpoint checkpoint = open();
  ckpt::select(checkpoint, {.at = path, .weights_only = true, .anywhere = true});
  return checkpoint;
}

/// The training steps test only the model and the optimizer, so all other entries are compared directly.
void compare_the_rest(const Request& request, const OpenCheckpoint& open_other, Trial& trial) {
  const ckpt::Checkpoint one = request.resume();
  const ckpt::Checkpoint other = open_other();
  std::vector<std::string> equal;

  const auto compare = [&](const std::string& name, ckpt::Value left, ckpt::Value right) {
    Gap gap = gap_between(left, right);
    for (std::string& path : gap.paths) path = path.empty() ? name : ckpt::join_path(name, path);
    gap.largest > 0 ? add_failure(trial, request, "same " + name, gap) : equal.push_back(name);
  };

  const std::vector<std::string> own = paths_of_copies(one);
  std::vector<std::string> theirs = paths_of_copies(other);
  for (const std::string& path : own) {
    const auto partner =
        own.size() == 1 && theirs.size() == 1 ? theirs.begin() : std::ranges::find(theirs, path);
    if (partner == theirs.end()) {
      add_failure(trial, request, "both have " + path);
      continue;
    }
    compare(path, plain_weights_at(request.resume, path).root, plain_weights_at(open_other, *partner).root);
    theirs.erase(partner);
  }
  for (const std::string& path : theirs) add_failure(trial, request, "both have " + path);

  const std::vector<ckpt::Part> parts = ckpt::find_parts(one.root);
  const auto compare_entries = [&](const std::string& path, ckpt::Value left, ckpt::Value right,
                                   const auto& descend) -> void {
    if (left.mapping() == nullptr || right.mapping() == nullptr) return;
    for (const auto& [key, value] : left.dict()) {
      const ckpt::Part entry{.path = ckpt::join_path(path, ckpt::key_text(key))};
      const ckpt::Value* partner = right.dict().find(key);
      const bool is_weight = parts.front().path == path && ckpt::is_weight_entry({key, value});
      if (partner == nullptr || is_weight || std::ranges::count(parts, entry.path, &ckpt::Part::path) > 0)
        continue;
      if (std::ranges::any_of(parts, [&](const ckpt::Part& part) { return entry.holds(part.path); })) {
        descend(entry.path, value, *partner, descend);
      } else {
        compare(entry.path, value, *partner);
      }
    }
  };
  compare_entries("", one.root, other.root, compare_entries);
  if (!equal.empty())
    trial.notes.push_back(
        {ckpt::Note::Level::info, "both checkpoints have the same " + ckpt::list_some(equal, 8)});
}

/// An optimizer's state with nothing but positions for keys, or None.
ckpt::Checkpoint optimizer_by_position(const OpenCheckpoint& open) {
  ckpt::Checkpoint checkpoint = open();
  ckpt::arrange_optimizers(checkpoint, {.keys = ckpt::OptimizerKeys::index});
  const std::vector<ckpt::Part> parts = ckpt::find_parts(checkpoint.root, ckpt::Role::optimizer);
  checkpoint.root = parts.empty() ? ckpt::Value() : parts.front().value;
  return checkpoint;
}

/// After a few steps all tensors differ, so the cause is looked for in the state that the runs start from.
std::vector<std::string> differing_at_the_start(Request request, const OpenCheckpoint& other,
                                                ScratchFolder& scratch) {
  request.steps = 0;
  request.save_unwrapped = true;
  const Ending first = train(request, scratch);
  request.resume = other;
  return gap_between(first.checkpoint, train(request, scratch).checkpoint, first.parameter_names).paths;
}

void prove_same_trajectory(const Request& request, const OpenCheckpoint& other, const Ending& first,
                           Trial& trial, ScratchFolder& scratch) {
  Request against = request;
  against.resume = other;
  against.first_batch = first.outcome.at("first_batch").get<std::int64_t>();
  Ending second;
  for (const Control& control : {kMomentsZeroed, kTensorsSwapped, kTensorZeroed}) {
    if (ckpt::Checkpoint probe = other(); !control.spoil(probe)) continue;
    Proof& proof = trial.proofs.emplace_back(prove_resuming(against, first, control, scratch, &second));
    proof.check = "same trajectory";
    if (proof.holds()) break;
    if (std::vector<std::string> causes = differing_at_the_start(request, other, scratch); !causes.empty())
      proof.difference.paths = std::move(causes);
    break;
  }
  if (first.recorded_batch && second.recorded_batch && first.recorded_batch != second.recorded_batch)
    add_failure(trial, request, "same position in the data",
                {std::abs(static_cast<double>(*first.recorded_batch - *second.recorded_batch))});
}

/// The loss shows a bad step only one batch later. Masks may hold infinities on purpose, so parameters alone
/// count.
bool has_non_finite_state(const Ending& ending) {
  ckpt::Checkpoint saved = ckpt::open(ending.checkpoint);
  const auto is_trained = [&](const ckpt::Finding& finding) {
    const auto names_it = [&](const std::string& name) { return finding.subject.ends_with(name); };
    return finding.kind == ckpt::Finding::Kind::non_finite &&
           (finding.subject.starts_with("optimizer") ||
            std::ranges::any_of(ending.parameter_names | std::views::join, names_it));
  };
  return std::ranges::any_of(ckpt::check(saved).findings, is_trained);
}

ckpt::Note advice_on(const Wrappers& wrappers) {
  return {ckpt::Note::Level::warning,
          fmt::format(
              "the plain model would refuse keys such as \"{}\"; {} removes their wrappers", wrappers.example,
              wrappers.are_inner ? "`ckpt strip-prefix --anywhere`"
                                 : "`ckpt convert --weights-only --strip-prefix` or `ckpt strip-prefix`")};
}

}  // namespace

Trial try_checkpoint(const Request& request, const OpenCheckpoint& other) {
  ScratchFolder scratch;
  const Ending first = train(request, scratch);
  Trial trial{.outcome = first.outcome, .notes = first.notes, .wrappers = first.wrappers};
  if (!first.wrappers.names.empty()) trial.notes.push_back(advice_on(first.wrappers));
  // Even finite weights can give a non-finite loss only in evaluation, for example through a negative running
  // variance. JSON holds such a loss as a string.
  if (!first.outcome.at("phases").front().at("loss").is_number())
    add_failure(trial, request, "finite evaluation loss");
  const auto has_finite_loss = [](const Json& phase) {
    return phase.at("type") == "test" || phase.at("loss").is_number();
  };
  if (!std::ranges::all_of(first.outcome.at("phases"), has_finite_loss) ||
      (!request.config.test_only && has_non_finite_state(first)))
    add_failure(trial, request, "finite training steps");
  if (!other) return trial;

  const bool has_one_release = is_release(request.resume()) != is_release(other());
  if (has_one_release || request.config.test_only) {
    prove_same_outputs(request, other, trial, scratch);
  } else {
    prove_same_trajectory(request, other, first, trial, scratch);
  }
  if (has_one_release) return trial;
  if (request.config.test_only) {
    if (Gap gap = gap_between(optimizer_by_position(request.resume).root, optimizer_by_position(other).root);
        gap.largest > 0)
      add_failure(trial, request, "same optimizer state", std::move(gap));
  }
  compare_the_rest(request, other, trial);
  return trial;
}

}  // namespace trainer
