// Changes how optimizer state is keyed and ordered. No other thread may use the checkpoint during the call.
#pragma once

#include <cstdint>
#include <optional>

#include "ckpt/checkpoint.hpp"

namespace ckpt {

/// How optimizer state identifies a parameter: as it does in the opened checkpoint, by its name as in FSDP,
/// or by its index as in torch.optim.
enum class OptimizerKeys : std::uint8_t { as_opened, name, index };

/// The order of the parameters within each parameter group.
///
/// torch.optim matches saved state to parameters by position, even if the state is keyed by name. The order
/// must therefore be the one in which the resuming script passes its parameters to the optimizer.
enum class ParameterOrder : std::uint8_t {
  /// Uses the model's order if FSDP or FairScale listed the parameters by wrapped module. Otherwise it keeps
  /// the saved order, which the training script chose.
  automatic,
  saved,  ///< Keeps the saved order.
  model,  ///< Uses the order of the model's state dict.
  any,    ///< Keeps the saved order without confirming it, for a loader that matches by name.
};

struct ArrangeOptions {
  OptimizerKeys keys = OptimizerKeys::as_opened;
  ParameterOrder order = ParameterOrder::automatic;
  /// The parameter groups of the optimizer that will resume. They supply the order, and the names for state
  /// that is keyed by index.
  std::optional<ParameterGroups> parameters;
};

/// Rewrites each optimizer state with the requested keys and parameter order, and gives each parameter its
/// own `step` tensor. If you do not call it, save() applies the default options to what it writes.
///
/// Throws ErrorKind::ambiguous if the checkpoint does not determine the names or the order, and
/// ErrorKind::bad_request if the options do not match its optimizers. Throws ErrorKind::unsupported if the
/// options need parameter groups and the state is flattened.
void arrange_optimizers(Checkpoint& checkpoint, const ArrangeOptions& options = {});

}  // namespace ckpt
