#include "ops/dropped_state.hpp"

#include <algorithm>
#include <set>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "ops/globs.hpp"
#include "pytorch/slot_matching.hpp"
#include "tensor/source.hpp"
#include "tree/paths.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

/// A model's parameters, and which of them the filter drops. All names are without wrappers.
struct FilteredModel {
  Candidates candidates;
  std::set<std::string> names;
  std::set<std::string> dropped;
  bool is_dropped_whole = false;
};

FilteredModel filtered(const Part& model, const Filter& filter, const Provenance& provenance) {
  const Unwrapping bare = Unwrapping::of(keys_of(model.value));
  FilteredModel result{.candidates = parameter_candidates(model.value, provenance.buffer_names)};
  for (Candidate& candidate : result.candidates) candidate.name = bare(candidate.name);
  std::vector<NamedTensor> tensors;
  for (const auto& [key, value] : model.value.dict()) {
    if (value.is(Kind::tensor)) tensors.push_back({key.text(), value.tensor()});
  }
  // A tied weight is kept as long as any of its keys is kept.
  const std::vector<std::size_t> firsts = first_of_ties(tensors);
  std::set<std::size_t> kept;
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    if (filter.keeps(join_path(model.path, tensors[index].name))) kept.insert(firsts[index]);
  }
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    const std::string& name = *result.names.insert(bare(tensors[index].name)).first;
    if (!kept.contains(firsts[index])) result.dropped.insert(name);
  }
  result.is_dropped_whole = kept.empty();
  return result;
}

/// Joins the models for an optimizer that trains several of them. Its parameter names then start with the
/// model's name.
void append_to(FilteredModel& joint, const FilteredModel& model, const std::string& prefix) {
  for (const Candidate& candidate : model.candidates)
    joint.candidates.push_back({prefix + candidate.name, candidate.shape, candidate.numel});
  for (const std::string& name : model.names) joint.names.insert(prefix + name);
  for (const std::string& name : model.dropped) joint.dropped.insert(prefix + name);
}

/// For each optimizer slot, whether its parameter is dropped, or nullopt if that cannot be determined.
using DropFlags = std::vector<std::optional<bool>>;

std::optional<DropFlags> drops_by_name(const Names& names, const FilteredModel& model) {
  const Unwrapping bare = Unwrapping::of(names);
  if (std::ranges::none_of(names, [&](const std::string& name) { return model.names.contains(bare(name)); }))
    return std::nullopt;
  DropFlags drops;
  for (const std::string& name : names) drops.emplace_back(model.dropped.contains(bare(name)));
  return drops;
}

std::optional<DropFlags> drops_by_order(const Groups& groups, const FilteredModel& model) {
  const auto reaches = fit_chains(chains_of(groups), model.candidates);
  if (!reaches) return std::nullopt;
  DropFlags drops;
  for (std::size_t group = 0; group < groups.size(); ++group) {
    for (std::size_t index = 0; index < groups[group].slots.size(); ++index) {
      const auto [earliest, latest] = (*reaches)[group][index];
      const std::optional<Shape>& shape = groups[group].slots[index].shape;
      std::set<bool> possible;
      for (const Candidate& candidate :
           std::span(model.candidates).subspan(earliest, latest - earliest + 1)) {
        if (shape.value_or(candidate.shape) == candidate.shape)
          possible.insert(model.dropped.contains(candidate.name));
      }
      drops.push_back(possible.size() == 1 ? std::optional(*possible.begin()) : std::nullopt);
    }
  }
  return drops;
}

/// The flags on which all models that fit the optimizer agree, or nullopt if no model fits. The last of
/// `models` is the union of the others, and is used only if no single model fits.
std::optional<DropFlags> agreed_drops(std::span<const FilteredModel> models, const auto& drops_in) {
  std::optional<DropFlags> agreed;
  for (const FilteredModel& model : models.first(models.size() - 1)) {
    const std::optional<DropFlags> drops = drops_in(model);
    if (!agreed) agreed = drops;
    for (std::size_t index = 0; drops && index < drops->size(); ++index) {
      if ((*agreed)[index] != (*drops)[index]) (*agreed)[index].reset();
    }
  }
  return agreed ? agreed : drops_in(models.back());
}

bool has_dropped_of_shape(std::span<const FilteredModel> models, const std::optional<Shape>& shape) {
  return std::ranges::any_of(models, [&](const FilteredModel& model) {
    return std::ranges::any_of(model.candidates, [&](const Candidate& candidate) {
      return shape.value_or(candidate.shape) == candidate.shape && model.dropped.contains(candidate.name);
    });
  });
}

[[noreturn]] void refuse_unknown_owner(const Part& optimizer, const std::string& key) {
  Remedies remedies;
  // A flattened optimizer state has no parameter groups that a list could describe.
  if (is_optimizer_state(optimizer.value))
    remedies.push_back({Action::list_parameters, "to give each parameter group's keys in optimizer order"});
  remedies.push_back({Action::exclude, "to drop the optimizer too", glob_for(optimizer.path)});
  ambiguous(std::move(remedies),
            "cannot tell whether state {} of the optimizer at {} belongs to one of the dropped weights", key,
            path_text(optimizer.path));
}

void add_flat_state(const Part& optimizer, std::span<const FilteredModel> models, Names& paths) {
  Names keys = keys_of(optimizer.value);
  std::erase_if(keys, [](const std::string& key) { return !key.starts_with("state."); });
  Names names;
  for (const std::string& key : keys) names.emplace_back(name_in_flat_key(key));
  const auto drops =
      agreed_drops(models, [&](const FilteredModel& model) { return drops_by_name(names, model); });
  for (std::size_t index = 0; drops && index < keys.size(); ++index) {
    if (!(*drops)[index]) refuse_unknown_owner(optimizer, keys[index]);
    if (*(*drops)[index]) paths.push_back(join_path(optimizer.path, keys[index]));
  }
}

void add_state(const Part& optimizer, std::span<const FilteredModel> models, Checkpoint& checkpoint,
               Names& paths) {
  Groups groups = read_groups(optimizer.value);
  if (!all_named(groups)) name_in_order(groups, checkpoint.provenance->parameter_names);
  if (!all_named(groups))
    checkpoint.note(std::string(kModelOrderAssumed),
                    {{Action::list_parameters, "if the order is different"}});
  const auto drops = agreed_drops(models, [&](const FilteredModel& model) {
    return all_named(groups) ? drops_by_name(slot_names(groups), model) : drops_by_order(groups, model);
  });
  for (std::size_t group = 0, index = 0; group < groups.size(); ++group) {
    for (std::size_t position = 0; position < groups[group].slots.size(); ++position, ++index) {
      const Slot& slot = groups[group].slots[position];
      if (slot.state.is_none()) continue;
      const std::string key =
          key_text(optimizer.value.at("param_groups").at(group).at("params").at(position));
      const std::optional<bool> is_dropped = drops ? (*drops)[index] : std::nullopt;
      if (!is_dropped && has_dropped_of_shape(drops ? models : models.first(models.size() - 1), slot.shape))
        refuse_unknown_owner(optimizer, key);
      if (is_dropped.value_or(false)) paths.push_back(join_path(join_path(optimizer.path, "state"), key));
    }
  }
}

/// Optimizers that were saved as objects, in place of their state dicts.
std::vector<Part> pickled_optimizers(Value root, const Filter& filter) {
  std::vector<Part> found;
  walk(root, [&](const Visit& at) {
    if (!at.value.is(Kind::object)) return !at.value.is(Kind::tensor);
    if (at.value.get("param_groups").is_sequence() && filter.keeps(at.path))
      found.push_back({.role = Role::optimizer, .path = std::string(at.path), .value = at.value});
    return at.value.mapping() != nullptr;
  });
  return found;
}

void require_no_dropped_parameter(const Part& pickled, std::span<const FilteredModel> models) {
  for (const NamedTensor& parameter : list_tensors(pickled.value.at("param_groups"))) {
    if (has_dropped_of_shape(models, parameter.tensor.shape()))
      unsupported(
          {{Action::exclude, "to drop the optimizer too", glob_for(pickled.path)}},
          "{} is a pickled optimizer object, which would still contain the dropped weights and their state",
          pickled.path);
  }
}

}  // namespace

Names state_of_dropped_weights(Checkpoint& checkpoint, std::span<const Part> parts, const Filter& filter) {
  std::vector<Part> optimizers(parts.begin(), parts.end());
  std::erase_if(optimizers,
                [&](const Part& part) { return part.role != Role::optimizer || !filter.keeps(part.path); });
  const std::vector<Part> pickled = pickled_optimizers(checkpoint.root, filter);
  std::vector<FilteredModel> models;
  FilteredModel joint;
  for (const Part& part : parts) {
    if (part.role != Role::weights || (optimizers.empty() && pickled.empty())) continue;
    FilteredModel& model = models.emplace_back(filtered(part, filter, *checkpoint.provenance));
    append_to(joint, model, part.path + '.');
    // A user who drops a whole model and keeps its optimizer wants that optimizer unchanged.
    if (model.is_dropped_whole) model.dropped.clear();
  }
  Names paths;
  if (joint.dropped.empty() || std::ranges::all_of(models, &FilteredModel::is_dropped_whole)) return paths;
  for (const Part& optimizer : pickled) require_no_dropped_parameter(optimizer, models);
  models.push_back(std::move(joint));
  for (const Part& optimizer : optimizers) {
    if (is_optimizer_state(optimizer.value)) {
      add_state(optimizer, models, checkpoint, paths);
    } else {
      add_flat_state(optimizer, models, paths);
    }
  }
  return paths;
}

}  // namespace ckpt
