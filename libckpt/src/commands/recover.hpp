#pragma once

#include <optional>

#include "ckpt/recover.hpp"

#include "commands/output.hpp"

namespace ckpt::commands {

struct RecoverRequest {
  Location input;
  Opening opening;
  std::optional<Location> fill_from;
  bool accept_zeros = false;
  ParameterOrder order = ParameterOrder::automatic;
  Output output;
};

struct RecoverResult : Result {
  Recovered recovered;
  Written output;

  [[nodiscard]] Json json() const override;
};

[[nodiscard]] RecoverResult run(const RecoverRequest& request, const Context& context = {});

}  // namespace ckpt::commands
