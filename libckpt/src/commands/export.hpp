// `export` and `merge-lora` are one operation, since an adapter's folder is just another input.
#pragma once

#include "commands/command.hpp"
#include "commands/input.hpp"
#include "commands/output.hpp"
#include "workflows/export.hpp"

namespace ckpt::commands {

struct ExportRequest {
  Location input;
  Opening opening;
  Location output;
  /// Its `opening`, and the `run` and the `team` of its `save`, are filled in.
  ExportOptions options;
  JoinTeam join;
};

struct ExportResult : Result {
  InputSummary input;
  ExportReport report;
  Written output;

  [[nodiscard]] Json json() const override;
};

[[nodiscard]] ExportResult run(const ExportRequest& request, const Context& context = {});

}  // namespace ckpt::commands
