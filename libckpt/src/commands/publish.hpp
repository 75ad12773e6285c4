#pragma once

#include "ckpt/publish.hpp"

#include "commands/input.hpp"

namespace ckpt::commands {

struct PublishRequest {
  Location input;
  Opening opening;
  Location folder;
  /// These two take the place of the same fields in `options`.
  Selection selection;
  std::optional<Location> like;
  PublishOptions options;
};

struct PublishResult : Result {
  InputSummary input;
  /// Its files are named with their folder.
  Published published;
  std::string list_of_sums;
  bool dry_run = false;

  [[nodiscard]] Json json() const override;
};

[[nodiscard]] PublishResult run(const PublishRequest& request, const Context& context = {});

}  // namespace ckpt::commands
