#pragma once

#include <cstdint>
#include <optional>

#include "ckpt/checkpoint.hpp"

namespace ckpt {

enum class OptimizerKeys : std::uint8_t { as_opened, name, index };

/// The order of the parameters within each group. torch.optim pairs a saved group with its own by position,
/// whatever the keys, so it has to be the order in which the resuming optimizer is given them.
enum class ParameterOrder : std::uint8_t {
  /// The model's order where FSDP or FairScale listed the parameters by wrapped module, and otherwise the
  /// saved one, which is the training script's.
  automatic,
  saved,
  model,
  any,  ///< As saved, for a reader that pairs by name.
};

struct ArrangeOptions {
  OptimizerKeys keys = OptimizerKeys::as_opened;
  ParameterOrder order = ParameterOrder::automatic;
  /// The resuming optimizer's groups. They name state that is keyed by position, and give the order.
  std::optional<ParameterGroups> parameters;
};

/// Converts each optimizer state between keys by name and keys by position, orders its groups, and gives each
/// parameter a `step` of its own. save() does this with the defaults, unless it has been done.
///
/// Throws ErrorKind::ambiguous if the checkpoint does not settle the names or the order, and
/// ErrorKind::bad_request if the options do not fit its optimizers.
void arrange_optimizers(Checkpoint& checkpoint, const ArrangeOptions& options = {});

}  // namespace ckpt
