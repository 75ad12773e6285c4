#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ckpt/digest.hpp"
#include "ckpt/error.hpp"

#include "commands/input.hpp"

namespace ckpt::commands {

struct HashedFile {
  std::string name;
  /// It is not set for a listed file that could not be read.
  std::optional<std::string> sha256;
  /// When checking: the digest, or the start of it, that the file should have.
  std::optional<std::string> expected;

  [[nodiscard]] bool is_as_expected() const { return sha256 && sha256->starts_with(expected.value_or("")); }
};

struct HashedWeights {
  std::string name;
  /// Its path starts at the checkpoint's root.
  WeightsDigest digest;
};

/// As with sha256sum, one bad file does not keep the others from being read, so errors are results too.
using HashEvent = std::variant<HashedFile, HashedWeights, Error>;

struct HashRequest {
  /// Files or folders. The name "-" stands for standard input.
  std::vector<Location> inputs;
  /// Each input is a list of sums, or a file with a hash in its name.
  bool check = false;
  bool weights = false;
  /// Like `weights`, and the JSON lists each tensor's digest.
  bool tensors = false;
  /// With anything but a path, it gives one set of weights for each input.
  Selection selection;
  Opening opening;
  /// Gets each result as soon as it is known, since hashing many files takes long.
  std::function<void(const HashEvent&)> observer;
};

struct HashResult : Result {
  std::vector<HashEvent> events;
  /// Whether an input could not be read at all, which is worse than a "no".
  bool has_trouble = false;
  bool is_of_weights = false;
  bool lists_tensors = false;

  [[nodiscard]] Json json() const override;
};

[[nodiscard]] HashResult run(const HashRequest& request, const Context& context = {});

}  // namespace ckpt::commands
