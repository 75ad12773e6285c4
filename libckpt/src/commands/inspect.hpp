#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ckpt/statistics.hpp"
#include "ckpt/summary.hpp"

#include "commands/input.hpp"
#include "commands/page/page.hpp"

namespace ckpt::commands {

struct InspectRequest {
  Location input;
  Opening opening;
  std::string at;
  /// Reads every tensor.
  bool statistics = false;
  /// Shortens no list on the page.
  bool all = false;
  std::optional<PageRequest> page;
};

struct Inspection {
  Checkpoint checkpoint;
  Summary summary;
  /// One for each of the summary's tensors, once they have been read.
  std::vector<std::optional<Statistics>> statistics;

  [[nodiscard]] std::vector<NamedTensor> tensors() const;
};

struct InspectResult : Result {
  Inspection inspection;
  std::string page;

  [[nodiscard]] Json json() const override;
};

[[nodiscard]] InspectResult run(const InspectRequest& request, const Context& context = {});

[[nodiscard]] double zero_share(const Statistics& numbers);
[[nodiscard]] Json statistics_json(const Statistics& numbers);

}  // namespace ckpt::commands
