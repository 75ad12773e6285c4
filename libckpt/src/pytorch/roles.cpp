#include "pytorch/roles.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <functional>
#include <unordered_set>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "pytorch/modules.hpp"
#include "pytorch/names.hpp"
#include "pytorch/optimizer_state.hpp"
#include "pytorch/subclasses.hpp"
#include "tree/paths.hpp"
#include "tree/prefetch.hpp"

namespace ckpt {
namespace {

constexpr auto kModelWords =
    std::to_array<std::string_view>({"model", "module", "net", "network", "weights", "params", "generator",
                                     "discriminator", "student", "teacher"});
constexpr auto kAverageWords = std::to_array<std::string_view>({"ema", "swa", "avg", "average", "averaged"});
constexpr auto kStepCounters = std::to_array<std::string_view>(
    {"global_step", "global_steps", "step", "iteration", "iter", "num_updates"});

/// A module may save any value under these keys.
bool is_free_form(std::string_view key) {
  return key.ends_with("_extra_state") || key.find("_packed_params") != std::string_view::npos;
}

bool holds_tensors(Value value) {
  bool found = false;
  walk(value, [&](const Visit& at) {
    found = found || is_tensor_like(at.value) || is_optimizer_state(at.value);
    return !found;
  });
  return found;
}

bool is_state_dict(const Visit& at) {
  const Dict* entries = at.value.mapping();
  if (entries == nullptr) return false;
  bool any_tensor = false;
  bool only_tensors = true;
  bool named_like_weights = false;
  bool has_parts_inside = false;
  for (std::size_t index = 0; const auto& [key, value] : *entries) {
    prefetch_after({entries->begin(), entries->end()}, index++);
    if (!key.is(Kind::string)) return false;
    const std::string& name = key.text();
    if (is_training_state_key(name)) continue;
    if (is_tensor_like(value)) {
      const bool scalar = value.is(Kind::tensor) && value.tensor().shape().empty();
      any_tensor = true;
      named_like_weights =
          named_like_weights || (!scalar && (name.find('.') != std::string::npos || name == "weight" ||
                                             name.starts_with("weight_")));
    } else if (!is_free_form(name)) {
      has_parts_inside =
          has_parts_inside || ((value.mapping() != nullptr || is_module(value)) && holds_tensors(value));
      only_tensors = false;
    }
  }
  if (named_like_weights || has_parts_inside) return named_like_weights;
  if (!entries->empty() && !entries->attributes.get("_metadata").is_none()) return true;

  // Keys without dots could as well be metrics or RNG states, so the dict's own name must suggest a model.
  const bool expected_here = at.path.empty() || at.label.find("state_dict") != std::string_view::npos ||
                             mentions(at.label, kModelWords) || mentions(at.label, kAverageWords);
  const bool wrapped = Unwrapping::of(keys_of(at.value)).leading_modules > 0;
  return any_tensor && only_tensors && (expected_here || wrapped);
}

/// mmengine swaps the two sets before it saves, so its `ema_state_dict` is the one that is not averaged.
bool is_unaveraged_copy(const Visit& at) {
  return (at.label == "ema_state_dict" && at.value.dict().contains("steps") &&
          has_average_counter(at.value)) ||
         at.label == "current_model_state" || at.path.ends_with("MovingAverageModelHook/model_state");
}

std::optional<Role> role_of(const Visit& at) {
  // A loss function is a module too, but has no weights.
  if (is_module(at.value)) return holds_tensors(at.value) ? std::optional(Role::module) : std::nullopt;
  if (is_optimizer_state(at.value) || is_flat_optimizer_state(at.value)) return Role::optimizer;
  if (is_moment_name(at.label) || !is_state_dict(at)) return std::nullopt;
  // Averaged gradients have the model's keys too.
  constexpr auto kGradientWords = std::to_array<std::string_view>({"grad", "grads", "gradient", "gradients"});
  if (mentions(at.label, kGradientWords) && mentions(at.label, kAverageWords)) return std::nullopt;
  if (is_unaveraged_copy(at)) return Role::unaveraged_weights;
  const bool averaged = has_average_counter(at.value) || mentions(at.path, kAverageWords);
  return averaged ? Role::averaged_weights : Role::weights;
}

bool is_average(const Part& part) {
  return part.role == Role::averaged_weights ||
         (part.role == Role::module && mentions(part.path, kAverageWords));
}

bool has_only_weights(const Dict& entries) {
  for (std::size_t index = 0; const Dict::Entry& entry : entries) {
    prefetch_after({entries.begin(), entries.end()}, index++);
    if (!is_weight_entry(entry)) return false;
  }
  return true;
}

}  // namespace

std::string_view role_name(Role role) {
  switch (role) {
    case Role::weights: return "weights";
    case Role::averaged_weights: return "averaged-weights";
    case Role::unaveraged_weights: return "unaveraged-weights";
    case Role::module: return "module";
    case Role::optimizer: return "optimizer";
  }
  return "unknown";
}

bool is_tensor_like(Value value) {
  if (value.is(Kind::tensor)) return true;
  if (!value.is(Kind::object) || !value.object().callable.is(Kind::global)) return false;
  const Global& builder = value.object().callable.global();
  return builder.module.starts_with("torch") &&
         (builder.name.starts_with("_rebuild") || builder.name == "Parameter");
}

bool is_training_state_key(std::string_view key) {
  constexpr auto kStarts = std::to_array<std::string_view>(
      {"optimizer.state.", "optimizer.distributed.", "optimizer.param_groups.", "optimizer.param_state.",
       "optimizer.chained_", "rng_state/", "common_state/", "rerun_state_machine_state/"});
  if (key.starts_with("chained_")) key.remove_prefix(key.find('.') + 1);
  return std::ranges::any_of(kStarts, [key](std::string_view start) { return key.starts_with(start); });
}

bool holds_optimizer_state(Value root) {
  return !find_parts(root, Role::optimizer).empty() ||
         (root.mapping() != nullptr && std::ranges::any_of(keys_of(root), is_training_state_key));
}

bool is_named_as_average(std::string_view text) {
  return mentions(text, kAverageWords);
}

bool is_weight_entry(const Dict::Entry& entry) {
  const std::string_view key = entry.key.is(Kind::string) ? std::string_view(entry.key.text()) : "";
  if (is_training_state_key(key)) return false;
  return is_tensor_like(entry.value) || is_free_form(key) || key.find('.') != std::string_view::npos;
}

std::vector<Part> find_parts(Value root) {
  std::vector<Part> parts;
  std::unordered_set<const void*> seen;
  walk(root, [&](const Visit& at) {
    if (at.internal || is_tensor_like(at.value) || is_free_form(at.label) ||
        seen.contains(at.value.identity()))
      return false;
    const std::optional<Role> role = role_of(at);
    if (!role) return true;
    seen.insert(at.value.identity());
    // torchtitan, for one, keeps the optimizer in the same dict as the weights.
    return parts.emplace_back(Part{*role, at.path, at.value}).is_state_dict() &&
           !has_only_weights(at.value.dict());
  });
  return parts;
}

std::vector<Part> find_parts(Value root, Role role) {
  std::vector<Part> parts = find_parts(root);
  std::erase_if(parts, [role](const Part& part) { return part.role != role; });
  return parts;
}

std::vector<NamedTensor> loose_tensors(Value root) {
  std::unordered_set<const void*> in_parts;
  for (const Part& part : find_parts(root)) in_parts.insert(part.value.identity());
  std::vector<NamedTensor> loose;
  walk(root, [&](const Visit& at) {
    if (at.value.is(Kind::tensor) && is_floating_point(at.value.tensor().dtype()))
      loose.push_back({at.path, at.value.tensor()});
    return !at.internal && !is_tensor_like(at.value) && !in_parts.contains(at.value.identity());
  });
  return loose;
}

std::string plain_path(std::string_view typed) {
  const std::size_t start = std::min(typed.find_first_not_of('/'), typed.size());
  return std::string(typed.substr(start, typed.find_last_not_of('/') + 1 - start));
}

std::vector<Part> parts_at(Value root, std::string_view at) {
  const Part subtree{.path = plain_path(at), .value = value_at(root, at)};
  std::vector<Part> parts = find_parts(root);
  std::erase_if(parts,
                [&](const Part& part) { return part.path != subtree.path && !subtree.holds(part.path); });
  if (!parts.empty() || subtree.path.empty()) return parts;
  // Naming a dict of tensors is enough to make it a state dict.
  parts = find_parts(subtree.value);
  for (Part& part : parts) part.path = part.path.empty() ? subtree.path : join_path(subtree.path, part.path);
  return parts;
}

std::vector<Part> require_weights(Value root, std::string_view at) {
  std::vector<Part> parts = parts_at(root, at);
  std::erase_if(parts, [](const Part& part) { return part.role == Role::optimizer; });
  if (parts.empty())
    bad_request({{Action::choose_subtree, "to name the dict that holds them"},
                 {Action::make_safe,
                  "as a separate step, if the weights are NumPy arrays, to turn them into tensors"}},
                "the checkpoint holds no model weights that can be recognised");
  return parts;
}

bool holds_averaged_part(Value root, std::string_view at) {
  return std::ranges::any_of(parts_at(root, at), is_average) ||
         !find_parts(root, Role::unaveraged_weights).empty();
}

Part choose_weights(Value root, bool averaged, std::string_view at) {
  std::vector<Part> parts = require_weights(root, at);
  const auto keep_if_any = [&parts](const auto& is_wanted) {
    if (std::ranges::none_of(parts, is_wanted)) return false;
    std::erase_if(parts, std::not_fn(is_wanted));
    return true;
  };
  const auto is_model = [](const Part& part) { return !part.is_copy() && !is_average(part); };
  if (!averaged) {
    if (!keep_if_any(is_model)) keep_if_any(is_average);
  } else if (!keep_if_any(is_average)) {
    const std::vector<Part> unaveraged = find_parts(root, Role::unaveraged_weights);
    if (unaveraged.empty())
      bad_request(
          {{Action::choose_subtree, "instead of asking for the EMA weights, if you know where they are"}},
          "the checkpoint holds no averaged copy of the weights (EMA) that can be recognised");
    if (!keep_if_any(is_model))
      bad_request(
          "{} holds the weights that are not averaged, because this trainer saves the EMA weights under "
          "state_dict",
          unaveraged.front().path);
  }
  // One state dict may lie inside another.
  if (!at.empty()) keep_if_any([&](const Part& part) { return part.path == plain_path(at); });
  if (parts.size() > 1) {
    Names paths;
    for (const Part& part : parts) paths.push_back(path_text(part.path));
    ambiguous({{Action::choose_subtree, "to choose one"}}, "the checkpoint holds {} sets of weights ({})",
              parts.size(), list_some(paths, 8));
  }
  return parts.front();
}

Value state_dict_of(Tree& tree, const Part& part) {
  if (part.role == Role::module) return module_state_dict(tree, part.value);
  const Dict& all = part.value.dict();
  const auto is_wrapped = [](Value value) {
    return value.is(Kind::object) && without_training_wrapper(value).is(Kind::tensor);
  };
  if (has_only_weights(all) && std::ranges::none_of(all, is_wrapped, &Dict::Entry::value)) return part.value;
  const Value weights = all.ordered ? tree.ordered_dict() : tree.dict();
  weights.dict().attributes = all.attributes;
  for (const Dict::Entry& entry : all) {
    if (is_weight_entry(entry)) weights.dict().set(entry.key, without_training_wrapper(entry.value));
  }
  return weights;
}

std::optional<std::int64_t> training_step(Value root) {
  for (const std::string_view counter : kStepCounters) {
    if (root.get(counter).is(Kind::integer)) return root.get(counter).as_integer();
  }
  for (const Part& part : find_parts(root)) {
    if (!is_optimizer_state(part.value)) continue;
    for (const auto& [parameter, state] : part.value.at("state").dict()) {
      if (const std::optional<std::int64_t> step = step_of(state)) return step;
    }
  }
  return std::nullopt;
}

}  // namespace ckpt
