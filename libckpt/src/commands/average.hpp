#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ckpt/average.hpp"

#include "commands/output.hpp"

namespace ckpt::commands {

struct AverageRequest {
  std::vector<Location> inputs;
  Opening opening;
  /// For one input that is a run: the number of its last checkpoints to average, or of its best ones.
  std::optional<std::int64_t> last;
  std::optional<std::int64_t> best;
  Selection selection;
  AverageOptions options;
  Output output;
};

struct AverageResult : Result {
  std::vector<InputSummary> inputs;
  Written output;

  [[nodiscard]] Json json() const override;
};

[[nodiscard]] AverageResult run(const AverageRequest& request, const Context& context = {});

}  // namespace ckpt::commands
