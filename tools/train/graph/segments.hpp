// Cuts a graph into the layers that FSDP gathers one at a time.
#pragma once

#include <set>
#include <span>
#include <vector>

#include "graph/call.hpp"

namespace trainer {

/// Consecutive calls of a graph.
struct Segment {
  struct Step {
    const Call* call;
    std::vector<Variable> last_reads;  ///< The variables that nothing needs after this call.
  };

  std::vector<Variable> inputs;
  std::vector<Step> steps;
  std::vector<Variable> outputs;
  std::set<Variable> parameters;
  /// The inputs that the graph changes in place. Only the first segment has any.
  std::set<Variable> written_inputs;
};

/// Cuts where only one activation is alive, as between two residual blocks, and also wherever a segment would
/// otherwise hold much of the model. It never cuts where a later call changes a live tensor in place.
[[nodiscard]] std::vector<Segment> cut_into_segments(const ckpt::pt2::Program& program,
                                                     std::span<const Call> calls,
                                                     const std::vector<Variable>& inputs,
                                                     const std::vector<Variable>& outputs);

}  // namespace trainer
