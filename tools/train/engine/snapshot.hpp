// Saves a run's state to checkpoints, and restores it from them.
#pragma once

#include "engine/state.hpp"

namespace trainer {

/// Writes the last checkpoint. All ranks must call it. If the checkpoint is a single file, it may replace
/// only `replaced_version`, and the new file's version is returned.
std::string save_last(const State& state, const Plan& plan, const Request& request, const Group& group,
                      bool may_replace, const std::string& replaced_version);

/// Converts the last checkpoint to ClassyVision's two files for the end of a phase. Only rank 0 calls it.
void save_classy(const State& state, const Plan& plan, const Request& request, const PhaseReport& phase,
                 std::span<const double> losses);

/// Loads the model strictly, and any other state that the checkpoint has. Adds a note to the checkpoint for
/// what is missing, and sets `recorded_batch` in `outcome`. All ranks must call it, and
/// each reads only its own shards.
void restore(State& state, const Plan& plan, ckpt::Checkpoint& checkpoint, const Request& request,
             const Group& group, Outcome& outcome);

constexpr std::string_view kClassyRoot = "classy_state_dict";
constexpr std::string_view kClassyEmaHook = "ExponentialMovingAverageModelHook";

/// ClassyVision's EMA calls a buffer `<module>_buffer_<name>`.
inline std::string classy_ema_name(const Model& model, std::string name) {
  if (!model.named_buffers().contains(name)) return name;
  const std::size_t dot = name.rfind('.');
  return dot == std::string::npos ? "_buffer_" + name : name.replace(dot, 1, "_buffer_");
}

}  // namespace trainer
