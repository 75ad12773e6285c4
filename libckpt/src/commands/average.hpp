#pragma once

#include <string>
#include <vector>

#include "ckpt/average.hpp"

#include "commands/output.hpp"

namespace ckpt::commands {

struct AverageRequest {
  std::vector<Location> inputs;
  Opening opening;
  std::string at;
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
