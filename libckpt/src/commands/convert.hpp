// `convert` and `consolidate` are one operation, since a folder of shards is just another input.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ckpt/cast.hpp"
#include "ckpt/dequantize.hpp"
#include "ckpt/optimizer.hpp"
#include "ckpt/prefix.hpp"
#include "ckpt/safe.hpp"
#include "ckpt/select.hpp"
#include "ckpt/summary.hpp"

#include "commands/output.hpp"

namespace ckpt::commands {

struct ConvertRequest {
  Location input;
  Opening opening;
  /// Its `anywhere` implies `strip_prefix`.
  Selection selection;
  bool strip_prefix = false;
  bool keep_inner_modules = false;
  bool dequantize = false;
  std::optional<BlockSize> block_size;
  std::optional<DType> dtype;
  CastOptions casting;
  bool to_cpu = false;
  bool safe = false;
  /// Its `parameters` come from `opening`.
  ArrangeOptions arrangement;
  Output output;
  JoinTeam join;
};

struct ConvertResult : Result {
  InputSummary input;
  Totals found;
  std::vector<Simplified> simplified;
  RenameReport renamed;
  DequantizeReport dequantized;
  CastReport cast;
  Written output;

  [[nodiscard]] Json json() const override;
};

[[nodiscard]] ConvertResult run(const ConvertRequest& request, const Context& context = {});

/// Does all of run() but the writing, for a caller that loads the result into memory. The optimizers of a
/// single file stay as torch.load would return them, unless the request arranges them.
[[nodiscard]] Checkpoint open_converted(const ConvertRequest& request, const Context& context);

}  // namespace ckpt::commands
