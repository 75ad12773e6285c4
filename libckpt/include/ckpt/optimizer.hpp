#pragma once

#include <cstdint>
#include <optional>

#include "ckpt/checkpoint.hpp"

namespace ckpt {

enum class OptimizerKeys : std::uint8_t { as_opened, name, index };
enum class ParameterOrder : std::uint8_t {
  saved,
  model,
  any,  ///< As saved, for a reader that pairs by name: there is no warning.
};

struct ArrangeOptions {
  OptimizerKeys keys = OptimizerKeys::as_opened;
  ParameterOrder order = ParameterOrder::saved;
  /// Names state that is keyed by position, and gives the model's order where the shards have lost it.
  std::optional<ParameterGroups> parameters;
};

/// Converts each optimizer state between keys by name and keys by position, and orders its groups.
///
/// torch.optim pairs a group's `params` with its own by position, whatever the keys. So a group that is left
/// in another order than the model's gets a warning in the checkpoint's notes.
///
/// Throws ErrorKind::ambiguous if names are needed and the checkpoint does not settle them.
void arrange_optimizers(Checkpoint& checkpoint, const ArrangeOptions& options = {});

}  // namespace ckpt
