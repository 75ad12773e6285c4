#include "formats/pt2/traits.hpp"

#include <algorithm>

#include "formats/pt2/operators.hpp"

namespace ckpt::pt2 {
namespace {

bool is_switched_on(const Operand& operand) {
  const auto* flag = operand.as<bool>();
  const auto* probability = operand.as<double>();
  return (flag != nullptr && *flag) || (probability != nullptr && *probability > 0);
}

/// Whether the call writes to one of these variables, in place or through its `out` argument.
bool writes_to(const Node& node, const std::set<Variable>& variables) {
  const bool is_in_place = node.is_aten && without_in_place(node.name) != node.name;
  const auto* target = node.argument(is_in_place ? "self" : "out").as<Variable>();
  return target != nullptr && variables.contains(*target);
}

std::optional<Variable> targets_behind(Variable loss, const Program& program) {
  for (const Node& node : program.nodes) {
    const auto* targets = node.argument("target").as<Variable>();
    if (node.name == "cross_entropy_loss" && targets != nullptr &&
        Operand{node.results}.variables() == std::vector{loss})
      return *targets;
  }
  return std::nullopt;
}

/// The parameters that are frozen in a model of which others are trained.
std::set<Variable> frozen_parameters(const Program& program) {
  std::set<Variable> frozen;
  for (const Weight& weight : program.weights) {
    if (weight.kind == Weight::Kind::parameter && !weight.requires_grad) frozen.insert(weight.variable);
  }
  return std::ranges::any_of(program.weights, &Weight::requires_grad) ? frozen : std::set<Variable>();
}

/// A frozen backbone is kept in eval mode while the rest of the model trains.
bool is_frozen_norm(const Node& node, const std::set<Variable>& frozen) {
  const auto* weight = node.argument("weight").as<Variable>();
  return node.name == "batch_norm" && !is_switched_on(node.argument("training")) && weight != nullptr &&
         frozen.contains(*weight);
}

}  // namespace

std::string_view mode_name(Mode mode) {
  if (mode == Mode::either) return "either";
  return mode == Mode::train ? "train" : "eval";
}

std::string_view mode_argument(const Node& node) {
  // A normalization layer without running statistics uses the batch's in both modes.
  if (node.name == "batch_norm" || node.name == "instance_norm") {
    if (node.argument("running_mean").as<Variable>() == nullptr) return {};
    return node.name == "batch_norm" ? "training" : "use_input_stats";
  }
  if (is_switched_on(node.argument("dropout_p"))) return "dropout_p";
  return node.argument("train").as<bool>() != nullptr ? "train" : "";
}

std::set<Variable> batch_counters(const Program& program) {
  std::set<Variable> counters;
  for (const Weight& weight : program.weights) {
    if (weight.name.ends_with("num_batches_tracked")) counters.insert(weight.variable);
  }
  return counters;
}

bool counts_a_batch(const Node& node, const std::set<Variable>& counters) {
  return node.name == "add_" && writes_to(node, counters);
}

Traits traits_of(const Program& program) {
  const std::set<Variable> counters = batch_counters(program);
  std::set<Variable> weights;
  std::set<Variable> parameters;
  for (const Weight& weight : program.weights) {
    weights.insert(weight.variable);
    if (weight.kind == Weight::Kind::parameter) parameters.insert(weight.variable);
  }

  const std::set<Variable> frozen = frozen_parameters(program);
  Traits traits{.ignores_batch_size = true};
  for (const Node& node : program.nodes) {
    if (counts_a_batch(node, counters)) continue;
    if (const std::string_view name = mode_argument(node);
        !name.empty() && traits.mode != Mode::train && !is_frozen_norm(node, frozen))
      traits.mode = is_switched_on(node.argument(name)) ? Mode::train : Mode::eval;
    if (always_draws_random_numbers(node) || writes_to(node, weights))
      traits.obstacle_to_evaluation = node.name;
    traits.changes_parameters = traits.changes_parameters || writes_to(node, parameters);
    traits.ignores_batch_size = traits.ignores_batch_size && takes_no_batch_size(node);
  }
  if (traits.mode == Mode::eval) traits.obstacle_to_evaluation.clear();
  if (!traits.obstacle_to_evaluation.empty()) traits.mode = Mode::train;

  for (const Output& output : program.outputs) {
    std::optional<Output>& place = output.shape.empty() ? traits.loss : traits.prediction;
    if (!place && is_floating_point(output.dtype)) place = output;
  }
  if (traits.loss) traits.loss_targets = targets_behind(traits.loss->variable, program);
  return traits;
}

}  // namespace ckpt::pt2
