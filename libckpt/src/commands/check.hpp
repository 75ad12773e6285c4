#pragma once

#include "ckpt/check.hpp"

#include "commands/input.hpp"

namespace ckpt::commands {

struct CheckRequest {
  Location input;
  Opening opening;
  /// It takes the place of `options.like`.
  std::optional<Location> like;
  CheckOptions options;
};

struct CheckResult : Result {
  InputSummary input;
  CheckReport report;

  [[nodiscard]] Json json() const override;
};

[[nodiscard]] CheckResult run(const CheckRequest& request, const Context& context = {});

}  // namespace ckpt::commands
