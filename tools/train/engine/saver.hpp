#pragma once

#include <span>

#include "engine/state.hpp"

namespace trainer {

/// Decides when a run's state is saved. All ranks must make the same calls, which do nothing for a request
/// without a folder.
class Saver {
 public:
  Saver(const Request& request, const State& state, const Plan& plan, const Group& group,
        const Observer& observer)
      : request_(&request), state_(&state), plan_(&plan), group_(&group), observer_(&observer) {}

  void start_run();
  /// Saves if the phase is complete and the config asks for it.
  void end_phase(const PhaseReport& phase, std::span<const double> losses);
  void end_run();

 private:
  void save_if_new();

  const Request* request_;
  const State* state_;
  const Plan* plan_;
  const Group* group_;
  const Observer* observer_;
  std::int64_t saved_batch_ = -1;
  // On rank 0 alone:
  std::int64_t classy_batch_ = -1;
  std::string own_version_;    // of the file that the next save replaces
  std::string other_version_;  // of the checkpoint of another strategy that the run started with
};

}  // namespace trainer
