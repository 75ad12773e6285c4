#pragma once

#include <optional>
#include <string>

#include "ckpt/dequantize.hpp"
#include "ckpt/diff.hpp"

#include "commands/input.hpp"
#include "commands/page/page.hpp"

namespace ckpt::commands {

struct DiffRequest {
  Location first;
  Location second;
  Opening opening;
  /// It takes the place of the `filter` and the `weights_only` of `options`.
  Selection selection;
  DiffOptions options;
  /// Compares quantized weights by the values that they stand for.
  bool dequantize = false;
  std::optional<BlockSize> block_size;
  std::optional<PageRequest> page;
};

struct DiffResult : Result {
  DiffReport report;
  std::string page;

  [[nodiscard]] Json json() const override;
};

[[nodiscard]] DiffResult run(const DiffRequest& request, const Context& context = {});

/// "different: 3 of 6 compared tensors changed".
[[nodiscard]] std::string conclusion_text(const DiffReport& report);
/// For a difference that is not of a tensor's elements, such as "dtype float32 -> float16".
[[nodiscard]] std::string difference_text(const Difference& difference);

[[nodiscard]] Json change_json(const TensorChange& change);
[[nodiscard]] Json modules_json(const DiffReport& report);

}  // namespace ckpt::commands
