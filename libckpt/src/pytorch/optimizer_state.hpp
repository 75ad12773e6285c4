#pragma once

// The state dict of a torch.optim optimizer, in a form that is easy to rearrange.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/value.hpp"

#include "pytorch/names.hpp"

namespace ckpt {

/// `{state, param_groups}`, where every group lists its `params`.
[[nodiscard]] bool is_optimizer_state(Value value);

/// DCP's flattened form, with keys such as `state.fc.weight.exp_avg` and `param_groups.fc.weight.lr`.
[[nodiscard]] bool is_flat_optimizer_state(Value value);

/// The parameter's name inside a flattened key.
[[nodiscard]] std::string_view name_in_flat_key(std::string_view key);

/// Every parameter name that an optimizer state of either form mentions, once each.
[[nodiscard]] Names names_in_optimizer(Value optimizer);

/// The state of the parameter at `position` of a group; None if it has none.
[[nodiscard]] Value state_at(Value optimizer, std::size_t group, std::size_t position);

/// Whether optimizers use this name for a per-parameter state tensor, such as "exp_avg_sq".
[[nodiscard]] bool is_moment_name(std::string_view name);

/// The `step` of one parameter's state.
[[nodiscard]] std::optional<std::int64_t> step_of(Value state);

/// One parameter's place in an optimizer.
struct Slot {
  std::string name;  ///< Empty if unknown.
  Value state;       ///< A dict, or None: frozen parameters and plain SGD have none.
  std::optional<Shape> shape;
};

struct Group {
  Value settings;  ///< The saved parameter group, or None. `slots` replaces its `params`.
  std::vector<Slot> slots;
};

using Groups = std::vector<Group>;

/// Takes names from the keys or from `param_names`, and shapes from the moments.
[[nodiscard]] Groups read_groups(Value optimizer);

/// Gives the slots these names, group after group, if there is one for each.
void name_in_order(Groups& groups, const Names& names);

enum class KeyedBy : std::uint8_t { name, position };

/// Fills the dict `optimizer` with `state` and `param_groups`.
void write_groups(Tree& tree, Value optimizer, const Groups& groups, KeyedBy keys);

/// A copy of a scalar with its own storage. Parameters that shared one `step` tensor would each increment it.
[[nodiscard]] Value own_copy(Tree& tree, Value scalar);
/// Whether some parameters share a `step` tensor, as those of one flat parameter do in FSDP's
/// optim_state_dict.
[[nodiscard]] bool shares_step_counts(Value optimizer);
void separate_step_counts(Tree& tree, Value optimizer);

[[nodiscard]] bool is_keyed_by_name(Value optimizer);
[[nodiscard]] bool all_named(const Groups& groups);
/// The names of all slots, group after group.
[[nodiscard]] Names slot_names(const Groups& groups);

}  // namespace ckpt
