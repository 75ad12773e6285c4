#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/checkpoint.hpp"
#include "ckpt/io.hpp"

namespace ckpt {

struct CheckOptions {
  /// Also fails for a class that `weights_only=True` refuses.
  bool strict = false;
  /// Makes NaN and infinity a warning. Outside weights and optimizer state they always are: `best_loss`
  /// starts so.
  bool allow_non_finite = false;
  /// Takes a file without checksums for whole even if it is all zeros from the middle of a tensor on.
  bool accept_zeros = false;

  RunOptions run;
};

struct Finding {
  /// New kinds are added at the end.
  enum class Kind : std::uint8_t { damage, non_finite, optimizer, runs_code, unknown_class };

  Kind kind = Kind::damage;
  bool fails = true;    ///< Or else it is a warning.
  std::string subject;  ///< A path, or the name of a class.
  std::string text;
  Remedies remedies;
};

/// A stable name for scripts, such as "non-finite".
[[nodiscard]] std::string_view finding_name(Finding::Kind kind);

struct CheckReport {
  std::vector<Finding> findings;
  std::size_t tensors = 0;
  /// Their format stores no CRC, so a flipped bit would go unseen.
  std::size_t tensors_without_checksum = 0;

  [[nodiscard]] bool passed() const;
};

/// Reads every tensor of a checkpoint as it was opened, and then all else in its files and in the checkpoint
/// files beside its shards. Damage to a tensor is a finding, not an exception.
[[nodiscard]] CheckReport check(const Checkpoint& checkpoint, const CheckOptions& options = {});

}  // namespace ckpt
