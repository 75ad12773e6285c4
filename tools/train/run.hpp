// One training run, as the commands see it. Nothing here needs LibTorch's headers.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ckpt/checkpoint.hpp"

#include "config/config.hpp"
#include "rendezvous.hpp"

namespace trainer {

enum class Strategy : std::uint8_t { single, dp, ddp, zero, fsdp };

[[nodiscard]] inline bool has_ranks(Strategy strategy) {
  return strategy != Strategy::single && strategy != Strategy::dp;
}
[[nodiscard]] inline bool is_sharded(Strategy strategy) {
  return strategy == Strategy::zero || strategy == Strategy::fsdp;
}

/// What `ckpt verify` breaks on purpose, to show that its checks can fail.
enum class Fault : std::uint8_t { none, gradients_not_reduced, norms_not_summed };

/// Where a resumed run gets the hyperparameters that have no scheduler.
enum class Hyperparameters : std::uint8_t { must_agree, config, saved };

/// The wrappers in a checkpoint's keys that the model does not have.
struct Wrappers {
  std::vector<std::string> names;  ///< Such as "module.".
  std::string example;             ///< A key that has some.
  bool are_inner = false;          ///< Whether `module` stands in the middle of a key.
};

struct Request {
  Config config;
  Strategy strategy = Strategy::single;
  std::int64_t replicas = 1;  ///< Ranks, or threads under dp.
  std::optional<std::int64_t> global_batch;
  std::int64_t threads = 1;  ///< The intra-op threads of each replica.
  /// Opens the checkpoint to resume from. Empty for a new run.
  std::function<ckpt::Checkpoint()> resume;
  Hyperparameters hyperparameters = Hyperparameters::saved;
  /// Takes the kind of optimizer from the checkpoint, and not from the config.
  bool takes_saved_optimizer = false;
  /// Overrides the checkpoint's own position, in batches.
  std::optional<std::int64_t> first_batch;
  /// Stops after this many optimizer steps, even in the middle of a phase.
  std::optional<std::int64_t> steps;
  /// Evaluates first, and takes `steps` even past the end of the schedule.
  bool is_trial = false;
  /// If set, rank 0 saves the model's outputs for its first test batch in this file.
  std::filesystem::path outputs_file;

  std::filesystem::path folder;  ///< Empty to save nothing.
  /// False for a scratch folder, whose files need not reach the disk.
  bool syncs = true;
  /// Called on rank 0 once the folder exists. Throws if another run is using it, or has used it since the
  /// first check.
  std::function<void()> claim_folder;
  /// Whether the first save may replace a checkpoint that is in the folder.
  bool replaces_checkpoint = false;
  bool save_unwrapped = false;
  bool classy_layout = false;
  bool checkpoints_activations = false;
  Fault fault = Fault::none;
};

struct StepReport {
  std::int64_t phase = 0;
  std::int64_t step = 0;
  double where = 0;
  double loss = 0;
  double learning_rate = 0;
  double samples_per_second = 0;
};

struct PhaseReport {
  bool is_train = true;
  std::int64_t index = 0;  ///< The number of the train phase. A test phase has that of the preceding one.
  double loss = 0;
  /// Such as {"accuracy", {{"top_1", 0.5}}}.
  std::map<std::string, std::map<std::string, double>> meters;
  double samples_per_second = 0;
};

/// Callbacks that run only on rank 0. Any of them may be empty.
struct Observer {
  std::function<void(const StepReport&)> on_step;
  std::function<void(const PhaseReport&)> on_phase;
  std::function<void(const ckpt::Note&)> on_note;

  void warn(std::string text) const {
    if (on_note) on_note({ckpt::Note::Level::warning, std::move(text)});
  }
};

struct Outcome {
  std::vector<PhaseReport> phases;
  std::vector<double> losses;  ///< This rank's loss for each batch.
  /// The batch at which training resumes according to the checkpoint itself.
  std::optional<std::int64_t> recorded_batch;
  Wrappers wrappers;
  ckpt::ParameterGroups parameter_names;  ///< The optimizer's.
  std::int64_t first_batch = 0;
  std::int64_t step = 0;         ///< Counted from the start of training.
  double seconds_per_batch = 0;  ///< The median.
};

/// Runs one rank of a training run.
[[nodiscard]] Outcome run_rank(const Request& request, const Rendezvous& rendezvous,
                               const Observer& observer);

struct BatchNormUpdate {
  ExportedModelPtr model;
  std::string data;
  std::int64_t batch_size = 0;
  bool averaged = false;
  std::optional<std::int64_t> threads;
};

struct BatchNormReport {
  std::size_t layers = 0;
  std::int64_t samples = 0;
  std::int64_t batches = 0;
};

/// Recomputes the batch norm statistics of the checkpoint's weights, and leaves all else in it as it is.
[[nodiscard]] BatchNormReport update_batch_norm(ckpt::Checkpoint& checkpoint, const BatchNormUpdate& update);

/// The names of ClassyVision's checkpoint files in a folder, sorted.
[[nodiscard]] std::vector<std::string> classy_files_in(const std::filesystem::path& folder);

/// The path of a run's last checkpoint, which is a folder for a sharded run and otherwise a file.
inline std::filesystem::path last_checkpoint(const std::filesystem::path& folder, bool sharded) {
  return folder / (sharded ? "last" : "last.pt");
}

inline std::filesystem::path last_checkpoint(const Request& request) {
  return last_checkpoint(request.folder, is_sharded(request.strategy));
}

}  // namespace trainer
