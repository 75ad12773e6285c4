#pragma once

#include <optional>
#include <string>

#include "ckpt/reshard.hpp"
#include "ckpt/select.hpp"

#include "commands/output.hpp"

namespace ckpt::commands {

struct ReshardRequest {
  Location input;
  Opening opening;
  Location output;
  bool weights_only = false;
  /// With `weights_only`: where the model is.
  std::string at;
  Filter filter;
  std::optional<std::uint64_t> max_shard_size;
  /// Its `parameters` come from `opening`.
  ReshardOptions options;
  JoinTeam join;
};

struct ReshardResult : Result {
  InputSummary input;
  ShardLayout layout = ShardLayout::dcp;
  Resharded output;
  bool dry_run = false;

  [[nodiscard]] Json json() const override;
};

[[nodiscard]] ReshardResult run(const ReshardRequest& request, const Context& context = {});

}  // namespace ckpt::commands
