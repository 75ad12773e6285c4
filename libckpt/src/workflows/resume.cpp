#include "workflows/resume.hpp"

#include <algorithm>
#include <ranges>

#include "ckpt/optimizer.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "pytorch/roles.hpp"
#include "pytorch/slot_matching.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

std::vector<Part> optimizers_at(Value root, std::string_view at) {
  std::vector<Part> parts = parts_at(root, at);
  std::erase_if(parts, [](const Part& part) { return part.role != Role::optimizer; });
  return parts;
}

Names guess_slot_names(Groups groups, Value weights, const Names& buffer_names) {
  try {
    name_slots(groups, weights, buffer_names, std::nullopt);
    return slot_names(groups);
  } catch (const Error& error) {
    if (is_external(error)) throw;
    return {};
  }
}

}  // namespace

Part saved_weights(Checkpoint& checkpoint, std::string_view at, const Names& own) {
  return in_file(checkpoint.origin.name, [&] {
    Part part = choose_weights(checkpoint.root, /*averaged=*/false, at);
    const Value weights = state_dict_of(checkpoint.tree, part);
    const std::string_view counter = average_counter(own).empty() ? average_counter(keys_of(weights)) : "";
    part.value = checkpoint.tree.ordered_dict();
    part.value.dict().attributes = weights.dict().attributes;
    for (const auto& [key, value] : weights.dict()) {
      if (counter.empty() || !key.is_string(counter)) part.value.dict().set(key, value);
    }
    return part;
  });
}

SavedOptimizer saved_optimizer(Checkpoint& checkpoint, std::string_view model_at,
                               std::string_view optimizer_at) {
  return in_file(checkpoint.origin.name, [&] {
    std::vector<Part> parts = optimizers_at(checkpoint.root, optimizer_at.empty() ? model_at : optimizer_at);
    if (parts.empty() && optimizer_at.empty()) parts = optimizers_at(checkpoint.root, {});
    if (parts.empty()) bad_request("the checkpoint holds no optimizer state");
    if (parts.size() > 1) {
      Names paths;
      std::ranges::transform(parts, std::back_inserter(paths), &Part::path);
      ambiguous("the checkpoint holds several optimizers, so say which one to load: {}", list_some(paths));
    }
    const Part& part = parts.front();
    if (!is_optimizer_state(part.value))
      unsupported(
          "the optimizer state is flattened and has no parameter groups; load it with "
          "set_optimizer_state_dict()");
    SavedOptimizer saved{part.path, read_groups(part.value)};
    const Provenance& provenance = *checkpoint.provenance;
    if (!all_named(saved.groups)) name_in_order(saved.groups, provenance.parameter_names);
    if (!all_named(saved.groups))
      saved.guessed_names = guess_slot_names(saved.groups, saved_weights(checkpoint, model_at, {}).value,
                                             provenance.buffer_names);
    return saved;
  });
}

bool key_optimizers_by_name(Checkpoint& checkpoint) {
  const std::size_t notes = checkpoint.notes.size();
  arrange_optimizers(checkpoint, {.keys = OptimizerKeys::name, .order = ParameterOrder::any});
  return std::ranges::count(checkpoint.notes | std::views::drop(notes), kModelOrderAssumed, &Note::text) > 0;
}

}  // namespace ckpt
