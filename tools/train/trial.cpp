// `ckpt verify CHECKPOINT`: tests a user's checkpoint, and compares it with the one it was converted from.
#include <cmath>

#include "ckpt/ckpt.hpp"

#include "base/text.hpp"
#include "commands.hpp"
#include "experiment.hpp"
#include "pytorch/roles.hpp"
#include "tree/paths.hpp"

namespace trainer {
namespace {

void add_failure(Trial& trial, const Request& request, std::string check, double difference) {
  trial.proofs.push_back({.strategy = std::string(strategy_name(request.strategy)),
                          .check = std::move(check),
                          .difference = difference,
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
  ckpt::select_weights(checkpoint, /*averaged=*/false, path);
  return checkpoint;
}

/// The training steps test only the model and the optimizer, so all other entries are compared directly.
void compare_the_rest(const Request& request, const OpenCheckpoint& open_other, Trial& trial) {
  const ckpt::Checkpoint one = request.resume();
  const ckpt::Checkpoint other = open_other();
  std::vector<std::string> equal;

  const auto compare = [&](const std::string& name, ckpt::Value left, ckpt::Value right) {
    const double difference = largest_difference(left, right);
    difference > 0 ? add_failure(trial, request, "same " + name, difference) : equal.push_back(name);
  };

  const std::vector<std::string> own = paths_of_copies(one);
  std::vector<std::string> theirs = paths_of_copies(other);
  for (const std::string& path : own) {
    const auto partner =
        own.size() == 1 && theirs.size() == 1 ? theirs.begin() : std::ranges::find(theirs, path);
    if (partner == theirs.end()) {
      add_failure(trial, request, "both have " + path, HUGE_VAL);
      continue;
    }
    compare(path, plain_weights_at(request.resume, path).root, plain_weights_at(open_other, *partner).root);
    theirs.erase(partner);
  }
  for (const std::string& path : theirs) add_failure(trial, request, "both have " + path, HUGE_VAL);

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

}  // namespace

Trial try_checkpoint(const Request& request, const OpenCheckpoint& other) {
  ScratchFolder scratch;
  const Ending first = train(request, scratch);
  Trial trial{.outcome = first.outcome, .notes = first.notes, .wrapped_key = first.wrapped_key};
  if (!first.wrapped_key.empty())
    trial.notes.push_back(
        {ckpt::Note::Level::warning,
         fmt::format(
             "the plain model would refuse keys such as \"{}\"; `ckpt convert --weights-only --strip-prefix` "
             "or `ckpt strip-prefix` removes their wrappers",
             first.wrapped_key)});
  // Even finite weights can give a non-finite loss only in evaluation, for example through a negative running
  // variance. JSON holds such a loss as a string.
  if (!first.outcome.at("phases").front().at("loss").is_number())
    add_failure(trial, request, "finite evaluation loss", HUGE_VAL);
  if (!other) return trial;

  Request against = request;
  against.resume = other;
  against.first_batch = first.outcome.at("first_batch").get<std::int64_t>();
  Ending second;
  for (const Control& control : {kMomentsZeroed, kTensorsSwapped, kTensorZeroed}) {
    if (ckpt::Checkpoint probe = other(); !control.spoil(probe)) continue;
    trial.proofs.push_back(prove_resuming(against, first, control, scratch, &second));
    trial.proofs.back().check = "same trajectory";
    break;
  }
  if (first.recorded_batch && second.recorded_batch && first.recorded_batch != second.recorded_batch)
    add_failure(trial, request, "same position in the data",
                std::abs(static_cast<double>(*first.recorded_batch - *second.recorded_batch)));
  compare_the_rest(request, other, trial);
  return trial;
}

}  // namespace trainer
