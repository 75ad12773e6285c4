// Fits a checkpoint to a changed model, as the first step of fine-tuning. No other thread may use the
// checkpoint during the call.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ckpt/checkpoint.hpp"

namespace ckpt {

struct TransferOptions {
  /// The path of the model, if the checkpoint has several. The others do not change.
  std::string at;
  /// Goes on even if less than half of the new model's elements come from the checkpoint.
  bool allow_mostly_new = false;
  /// The parameter groups of the new model's optimizer. They are needed if the old groups do not show where a
  /// new parameter belongs.
  std::optional<ParameterGroups> parameters;
};

/// All keys but the dropped ones are the new model's.
struct TransferReport {
  std::vector<std::string> kept;
  std::vector<std::string> replaced;  ///< The checkpoint has them in another shape.
  std::vector<std::string> added;
  std::vector<std::string> dropped;
  std::uint64_t kept_elements = 0;
  std::uint64_t elements = 0;
};

/// Gives the checkpoint's model the keys, the order and the shapes of the model in `fresh`, whatever wrappers
/// either has. Tensors that fit stay, and those that are missing or resized come from `fresh`.
///
/// The EMA weights and the optimizer state change along with the model. A parameter that stays keeps its
/// state, and a new one has none.
///
/// Throws as choose_weights() does for either checkpoint, and ErrorKind::bad_request if too little would
/// stay. Throws ErrorKind::ambiguous if the parameter groups are unclear, and ErrorKind::unsupported if the
/// model, its EMA or its optimizer is a pickled object. The checkpoint may then be partly changed.
TransferReport transfer(Checkpoint& checkpoint, const Checkpoint& fresh, const TransferOptions& options = {});

}  // namespace ckpt
