// A run's state, to and from checkpoints.
#pragma once

#include "engine/state.hpp"

namespace trainer {

/// Writes the last checkpoint. All ranks must call it. A single file replaces only `replaced_version`, and
/// its own version is returned.
std::string save_last(const State& state, const Plan& plan, const Request& request, const Group& group,
                      bool may_replace, const std::string& replaced_version);

/// Writes ClassyVision's two files for the end of a phase, from the last checkpoint. For rank 0 alone.
void save_classy(const State& state, const Plan& plan, const Request& request, const PhaseReport& phase,
                 std::span<const double> losses);

/// Loads the model strictly, and what else the checkpoint has. Adds notes to it on what it lacks.
/// All ranks must call it, and each reads only what it will hold.
/// Fills in what `outcome` says of the checkpoint.
void restore(State& state, const Plan& plan, ckpt::Checkpoint& checkpoint, const Request& request,
             const Group& group, Outcome& outcome);

constexpr std::string_view kClassyRoot = "classy_state_dict";
constexpr std::string_view kClassyEmaHook = "ExponentialMovingAverageModelHook";

/// ClassyVision's EMA calls a buffer `<module>_buffer_<name>`.
inline std::string classy_ema_name(const Model& model, std::string name) {
  return model.named_buffers().contains(name) ? name.replace(name.rfind('.'), 1, "_buffer_") : name;
}

}  // namespace trainer
