// The checks of `ckpt verify`. Each resumes training from a checkpoint, and compares the result with that of
// a reference run.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "run.hpp"

namespace trainer {

/// How two checkpoints differ.
struct Gap {
  /// The largest absolute difference. It is infinite if they differ in anything but the values of tensors.
  double largest = 0;
  /// What differs: first the structure, and then the tensors in the model's order.
  std::vector<std::string> paths;
};

struct Proof {
  std::string strategy;
  std::string check;
  Gap difference;
  double tolerance = 0;
  /// The negative control: what was damaged on purpose, to show that the check can fail.
  std::string control;
  double control_difference = 0;

  [[nodiscard]] bool holds() const { return difference.largest <= tolerance; }
  [[nodiscard]] bool control_fails() const { return control_difference > tolerance; }
  [[nodiscard]] bool passed() const { return holds() && control_fails(); }
};

struct Trial {
  Json outcome;  ///< The results of the evaluation and of the training steps.
  std::vector<ckpt::Note> notes;
  std::vector<Proof> proofs;
  Wrappers wrappers;
};

/// Trains the exported model, or else the built-in config, under each strategy, and resumes it through each
/// operation.
[[nodiscard]] Trial prove_operations(const ExportedModelPtr& model,
                                     const std::function<void(const std::string&)>& on_start);

using OpenCheckpoint = std::function<ckpt::Checkpoint()>;

/// Loads a checkpoint strictly, evaluates it, and takes a few DDP steps. If `other` is given, it must give
/// the same steps. A failed proof is added if the evaluation loss is not finite, and for anything else that
/// differs between the two checkpoints, such as their EMA weights or their position in the data.
///
/// The models' outputs are compared instead of the steps if one of the two is a weights-only release, or if
/// the config is `test_only`.
[[nodiscard]] Trial try_checkpoint(const Request& request, const OpenCheckpoint& other);

}  // namespace trainer
