// Checks a checkpoint for damage, NaN, mismatched optimizer state and unsafe pickles. Several threads may
// check the same checkpoint at once.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/checkpoint.hpp"
#include "ckpt/io.hpp"

namespace ckpt {

struct CheckOptions {
  /// Fails the check for anything that `torch.load(weights_only=True)` refuses, instead of warning.
  bool strict = false;
  /// Reports NaN and infinity as warnings instead of failures. Outside the weights and the optimizer state
  /// they are always warnings, because a value such as `best_loss` often starts at infinity.
  bool allow_non_finite = false;
  /// Accepts a file without checksums that is all zeros from the middle of a tensor onward. By default that
  /// counts as damage, because an interrupted copy leaves such a file.
  bool accept_zeros = false;
  /// If set, the check fails unless the weights have exactly the keys and shapes of this checkpoint's model.
  const Checkpoint* like = nullptr;

  RunOptions run;
};

/// One problem that check() found.
struct Finding {
  enum class Kind : std::uint8_t { damage, non_finite, optimizer, runs_code, unknown_class, unlike_model };

  Kind kind = Kind::damage;
  bool fails = true;    ///< False if the finding is only a warning.
  std::string subject;  ///< The path of the value, or the name of the class.
  std::string text;
  Remedies remedies;
};

/// Returns a stable name for scripts, such as "non-finite".
[[nodiscard]] std::string_view finding_name(Finding::Kind kind);

struct CheckReport {
  std::vector<Finding> findings;
  std::size_t tensors = 0;
  /// The number of tensors whose format stores no CRC, so that a flipped bit in them cannot be detected.
  std::size_t tensors_without_checksum = 0;

  /// Returns true if every finding is only a warning.
  [[nodiscard]] bool passed() const;
};

/// Reads every tensor of a checkpoint, then the rest of its files, and then any other checkpoint files next
/// to its shards. Pass the checkpoint as open() returned it.
///
/// Damage to a tensor is reported as a finding, not thrown. Throws ErrorKind::io if a file cannot be read.
[[nodiscard]] CheckReport check(const Checkpoint& checkpoint, const CheckOptions& options = {});

}  // namespace ckpt
