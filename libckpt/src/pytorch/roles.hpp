#pragma once

#include <vector>

#include "ckpt/roles.hpp"

namespace ckpt {

/// The floating-point tensors that are in no part: metrics, or parameters that belong to no module.
[[nodiscard]] std::vector<NamedTensor> loose_tensors(Value root);

/// A part's weights as a dict: the state dict itself, or a new one without the entries that are not weights,
/// or with a module's parameters and buffers.
[[nodiscard]] Value state_dict_of(Tree& tree, const Part& part);

/// Whether an entry of a state dict can belong to the model, unlike an `epoch` or an `optimizer` that the
/// trainer put into the same dict.
[[nodiscard]] bool is_weight_entry(const Dict::Entry& entry);

/// Also true for tensors that are kept as inert objects: sparse ones, nested ones and subclasses.
[[nodiscard]] bool is_tensor_like(Value value);

/// Whether a key in a state dict belongs to the optimizer or the trainer, as Megatron's
/// `optimizer.state.exp_avg.decoder.final_layernorm.weight` does.
[[nodiscard]] bool is_training_state_key(std::string_view key);
/// Whether there is optimizer state of any form.
[[nodiscard]] bool holds_optimizer_state(Value root);
/// Whether EMA weights at or below `at` have a state dict or a module to themselves.
[[nodiscard]] bool holds_averaged_part(Value root, std::string_view at);

/// Whether a path or a key suggests averaged weights, as "model_ema" does.
[[nodiscard]] bool is_named_as_average(std::string_view text);

/// A path as find_parts() gives it, from one that may have slashes at its ends.
[[nodiscard]] std::string plain_path(std::string_view typed);
/// The parts at or below a path, with the roles and the paths that they have in the whole tree.
[[nodiscard]] std::vector<Part> parts_at(Value root, std::string_view at);

/// The parts that are not optimizers. Throws ErrorKind::bad_request if there are none.
[[nodiscard]] std::vector<Part> require_weights(Value root, std::string_view at = {});

}  // namespace ckpt
