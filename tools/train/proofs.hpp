// The checks of `ckpt verify`. Each trains on from a checkpoint, and compares where that ends with where it
// should.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "run.hpp"

namespace trainer {

struct Proof {
  std::string strategy;
  std::string check;
  double difference = 0;  ///< The largest, over the weights and the optimizer state.
  double tolerance = 0;
  /// What was spoilt on purpose, to show that the check can fail.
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
  Json outcome;  ///< Of the evaluation and the steps.
  std::vector<ckpt::Note> notes;
  std::vector<Proof> proofs;
  /// A key that the model has only without wrappers; empty if there is none.
  std::string wrapped_key;
};

/// Loads a checkpoint strictly, evaluates it, and takes a few DDP steps. If there is `other`, it has to take
/// the same. A proof that fails is added for an evaluation loss that is not finite, and for all else that
/// both hold and that differs, such as their averaged weights or their positions.
[[nodiscard]] Trial try_checkpoint(const Request& request, const OpenCheckpoint& other);

}  // namespace trainer
