#pragma once

#include "engine/models.hpp"
#include "engine/shards.hpp"
#include "engine/updater.hpp"

namespace trainer {

/// The length of a run.
struct Plan {
  std::int64_t global_batch = 0;
  std::int64_t batches_per_phase = 0;
  std::int64_t phases = 0;
  std::int64_t batches_per_step = 1;

  [[nodiscard]] std::int64_t batches() const { return batches_per_phase * phases; }
  [[nodiscard]] bool is_between_phases(std::int64_t batch) const { return batch % batches_per_phase == 0; }
  /// True after every `period` phases, and after the last phase.
  [[nodiscard]] bool ends_a_period(std::int64_t phase, std::int64_t period) const {
    return (phase + 1) % period == 0 || phase + 1 == phases;
  }
  /// The fraction of the run that precedes a batch. Past the end, it keeps the last batch's value.
  [[nodiscard]] double where(std::int64_t batch) const {
    return static_cast<double>(std::min(batch, batches() - 1)) / static_cast<double>(batches());
  }
};

/// Everything that a run needs in order to resume.
struct State {
  std::shared_ptr<Model> model;
  std::shared_ptr<Model> average;  ///< Null without an EMA.
  std::optional<Shards> shards;    ///< Under `fsdp`.
  std::optional<Shards> average_shards;
  std::optional<Updater> updater;  ///< Absent under `test_only`.
  /// Random numbers are seeded anew for each batch from this, the rank and `batch`.
  std::int64_t seed = 0;
  std::int64_t batch = 0;  ///< Train batches finished.
  std::int64_t step = 0;
  std::int64_t accumulated = 0;  ///< The batches whose gradients wait for the next step.
};

}  // namespace trainer
