// What recover() has to know about optimizer state. An optimizer that finds only some of a parameter's state
// fails in its next step, so that state is kept, lost or filled as a whole.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "ckpt/recover.hpp"

namespace ckpt {

/// One parameter's state, or one entry of it where the optimizer's state dict is flattened.
struct ParameterState {
  Value value;
  std::string parameter;  ///< The parameter's key in the model; empty if it is unknown.
  /// The same for all entries of one parameter. It does not depend on the parameters' order if their names
  /// are known.
  std::string whole;
};

/// By their paths.
using ParameterStates = std::unordered_map<std::string, ParameterState>;

[[nodiscard]] ParameterStates find_parameter_states(const Checkpoint& checkpoint);

/// Gives each entry of a flattened optimizer state a value of its own. FSDP's parameters share a `step`,
/// which must not be dropped for all of them along with one.
void separate_flat_entries(Checkpoint& checkpoint);

/// Whether an older state has the entries, dtypes and shapes of a lost one, as far as those are known.
[[nodiscard]] bool has_form_of_state(Value older, Value lost);

/// DCP stores each group's `params` as an entry of its own, without which no optimizer loads the state.
/// Restores the lost lists where something settles them, and warns of the others. Returns the losses that it
/// filled or worked out.
[[nodiscard]] std::vector<Loss> restore_parameter_lists(Checkpoint& checkpoint,
                                                        const RecoverOptions& options);

}  // namespace ckpt
