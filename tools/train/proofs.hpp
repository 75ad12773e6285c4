// The checks of `ckpt verify`. Each resumes training from a checkpoint, and compares the result with that of
// a reference run.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "run.hpp"

namespace trainer {

struct Proof {
  std::string strategy;
  std::string check;
  double difference = 0;  ///< The largest absolute difference in the weights and the optimizer state.
  double tolerance = 0;
  /// The negative control: what was damaged on purpose, to show that the check can fail.
  std::string control;
  double control_difference = 0;

  [[nodiscard]] bool holds() const { return difference <= tolerance; }
  [[nodiscard]] bool control_fails() const { return control_difference > tolerance; }
  [[nodiscard]] bool passed() const { return holds() && control_fails(); }
};

/// Trains the built-in config under each strategy, and resumes it through each operation.
[[nodiscard]] std::vector<Proof> prove_operations(const std::function<void(const std::string&)>& on_start);

using OpenCheckpoint = std::function<ckpt::Checkpoint()>;

struct Trial {
  Json outcome;  ///< The results of the evaluation and of the training steps.
  std::vector<ckpt::Note> notes;
  std::vector<Proof> proofs;
  /// An example of a key that matches the model only after its wrappers are removed, or empty if there
  /// is none.
  std::string wrapped_key;
};

/// Loads a checkpoint strictly, evaluates it, and takes a few DDP steps. If `other` is given, it must give
/// the same steps. A failed proof is added if the evaluation loss is not finite, and for anything else that
/// differs between the two checkpoints, such as their EMA weights or their position in the data.
[[nodiscard]] Trial try_checkpoint(const Request& request, const OpenCheckpoint& other);

}  // namespace trainer
