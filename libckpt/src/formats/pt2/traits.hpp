// What torch.export fixed in a graph: train or eval mode, and often the batch size.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "formats/pt2/program.hpp"

namespace ckpt::pt2 {

enum class Mode : std::uint8_t {
  train,
  eval,
  /// The model has no dropout, and no batch norm but frozen layers, so nothing in the graph shows its mode.
  either,
};

[[nodiscard]] std::string_view mode_name(Mode mode);

struct Traits {
  Mode mode = Mode::either;
  /// The operator that keeps a graph in train mode from being switched to eval mode, such as the `bernoulli_`
  /// of stochastic depth. Empty if there is none.
  std::string obstacle_to_evaluation;
  /// Whether the forward pass writes to a parameter.
  bool changes_parameters = false;
  /// Whether the graph holds no trace of the example's batch size, and so runs with any.
  bool ignores_batch_size = false;
  /// The model's own loss is its first floating-point output of no dimensions, and its prediction is the
  /// first with some.
  std::optional<Output> loss;
  std::optional<Output> prediction;
  /// The targets of the cross entropy that gives the loss, if it is one. Those of -100 do not count.
  std::optional<Variable> loss_targets;
};

[[nodiscard]] Traits traits_of(const Program& program);

/// The name of the argument that puts this call into train mode, or nothing if both modes are the same for
/// it.
[[nodiscard]] std::string_view mode_argument(const Node& node);

/// The variables of the buffers in which batch norm layers count their batches.
[[nodiscard]] std::set<Variable> batch_counters(const Program& program);
/// Whether the call adds to one of them.
[[nodiscard]] bool counts_a_batch(const Node& node, const std::set<Variable>& counters);

}  // namespace ckpt::pt2
