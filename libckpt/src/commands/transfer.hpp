#pragma once

#include "ckpt/optimizer.hpp"
#include "ckpt/transfer.hpp"

#include "commands/output.hpp"

namespace ckpt::commands {

struct TransferRequest {
  Location input;

  Opening opening;
  Selection selection;
  Location fresh;
  /// A params.json for the new model.
  std::optional<Location> new_parameters;
  bool allow_mostly_new = false;
  ParameterOrder order = ParameterOrder::automatic;
  Output output;
};

struct TransferResult : Result {
  InputSummary input;
  TransferReport report;
  Written output;

  [[nodiscard]] Json json() const override;
};

[[nodiscard]] TransferResult run(const TransferRequest& request, const Context& context = {});

}  // namespace ckpt::commands
