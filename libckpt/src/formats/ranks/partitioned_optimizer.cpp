#include "formats/ranks/partitioned_optimizer.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <set>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/folder.hpp"
#include "formats/ranks/agreement.hpp"
#include "formats/ranks/sorted_partition.hpp"
#include "formats/step_counts.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

bool has_state(const Slot& slot) {
  return !slot.state.is_none();
}

template <typename Predicate>
bool any_slot(const OptimizerShards& shards, const Predicate& predicate) {
  return std::ranges::any_of(shards | std::views::join,
                             [&](const Group& group) { return std::ranges::any_of(group.slots, predicate); });
}

/// The names that torch keeps from 2.6 on for an optimizer that was given named parameters.
std::optional<ParameterGroups> saved_names(const OptimizerShards& shards, Value weights) {
  const std::vector<std::size_t> sizes = group_sizes(shards);
  ParameterGroups groups;
  for (std::size_t group = 0; group < sizes.size(); ++group) {
    const Value names = shards.front()[group].settings.get("param_names");
    if (!names.is_sequence() || names.items().size() != sizes[group]) return std::nullopt;
    groups.emplace_back();
    for (const Value name : names.items()) {
      if (!name.is(Kind::string) || !weights.get(name.text()).is(Kind::tensor)) return std::nullopt;
      groups.back().push_back(name.text());
    }
  }
  return groups;
}

/// Assigns the named parameters to ranks as `rule` does; nullopt unless that matches what every rank saved.
std::optional<Assignment> assign_named(const OptimizerShards& shards, const ParameterGroups& given,
                                       Value weights, ShardedBy rule) {
  Partitioner partitioner(shards);
  Assignment assignment;
  for (std::size_t group = 0; group < given.size(); ++group) {
    const auto shape_at = [&](std::size_t index) -> const Shape& {
      return shape_of_named(weights, given[group][index]);
    };
    std::vector<std::size_t> order(given[group].size());
    std::iota(order.begin(), order.end(), 0);
    if (rule == ShardedBy::zero) {
      std::ranges::stable_sort(order, std::greater(),
                               [&](std::size_t index) { return element_count(shape_at(index)); });
    }
    std::vector<Slot>& slots = assignment.emplace_back(order.size());
    for (const std::size_t index : order) {
      const Slot* slot = partitioner.next(group);
      if (slot == nullptr || (slot->shape && *slot->shape != shape_at(index))) return std::nullopt;
      slots[index] = {given[group][index], slot->state, slot->shape};
      partitioner.assign(group,
                         rule == ShardedBy::oss && !has_state(*slot) ? 1 : element_count(shape_at(index)));
    }
  }
  return assignment;
}

/// OSS keeps the user's order, so its assignment can be repeated without the model.
std::optional<Assignment> replay_oss(const OptimizerShards& shards) {
  Partitioner partitioner(shards);
  Assignment assignment;
  for (const std::size_t size : group_sizes(shards)) {
    const std::size_t group = assignment.size();
    std::vector<Slot>& slots = assignment.emplace_back();
    while (slots.size() < size) {
      const Slot* slot = partitioner.next(group);
      if (slot == nullptr) return std::nullopt;
      slots.push_back(*slot);
      partitioner.assign(group, slot->shape ? element_count(*slot->shape) : 1);
    }
  }
  return assignment;
}

Groups groups_of(const OptimizerShards& shards, const Assignment& assignment) {
  Groups groups;
  for (const std::vector<Slot>& slots : assignment)
    groups.push_back({shards.front()[groups.size()].settings, slots});
  return groups;
}

bool grows_somewhere(const std::vector<Slot>& slots) {
  std::int64_t previous = INT64_MAX;
  return std::ranges::any_of(slots, [&](const Slot& slot) {
    return slot.shape && std::exchange(previous, element_count(*slot.shape)) < element_count(*slot.shape);
  });
}

/// Whether the files rule out ZeroRedundancyOptimizer, which sorts parameters by size.
bool proves_oss(const OptimizerShards& shards, const Assignment& replay) {
  return std::ranges::any_of(shards | std::views::join, grows_somewhere, &Group::slots) ||
         (!any_slot(shards, std::not_fn(has_state)) && std::ranges::any_of(replay, grows_somewhere));
}

Remedy remedy_to_choose(ShardedBy rule) {
  if (rule == ShardedBy::zero) return {Action::give_sharded_by, "for ZeroRedundancyOptimizer", "zero"};
  if (rule == ShardedBy::oss)
    return {Action::give_sharded_by, "for FairScale's OSS with frozen parameters", "oss"};
  return {Action::give_sharded_by, "for FairScale's OSS with trainable but unused parameters",
          "oss-unfrozen"};
}

/// Collects the assignments that fit the files, and throws if two of them put some state in different places.
class AssignmentResolver {
 public:
  AssignmentResolver(const OptimizerShards& shards, Value weights, std::optional<ShardedBy> sharded_by)
      : shards_(shards),
        sharded_by_(sharded_by),
        weights_(weights),
        candidates_(parameter_candidates(weights)),
        sizes_(group_sizes(shards)) {}

  void consider_named(const ParameterGroups& given) {
    require_group_sizes(given, sizes_);
    if (!any_slot(shards_, has_state) || weights_.is_none()) {
      consider_unnamed();
      for (std::size_t group = 0; group < given.size(); ++group) {
        for (std::size_t index = 0; index < given[group].size(); ++index)
          (*agreed_)[group][index].name = given[group][index];
      }
      return;
    }
    Remedies fitting_rules;
    bool rules_disagree = false;
    for (const ShardedBy rule : {ShardedBy::zero, ShardedBy::oss, ShardedBy::oss_unfrozen}) {
      if (sharded_by_.value_or(rule) != rule) continue;
      const std::optional<Assignment> assignment = assign_named(shards_, given, weights_, rule);
      if (!assignment) continue;
      fitting_rules.push_back(remedy_to_choose(rule));
      if (!agreed_) agreed_ = assignment;
      const auto state = [](const Slot& slot) { return slot.state.identity(); };
      if (!std::ranges::equal(*assignment | std::views::join, *agreed_ | std::views::join, {}, state, state))
        rules_disagree = true;
    }
    if (rules_disagree) {
      ambiguous(std::move(fitting_rules),
                "the files fit more than one way of assigning the parameters to ranks, and do not say which "
                "optimizer wrote them");
    }
    if (!agreed_) {
      bad_request(
          "the parameter list does not match the optimizer state that {} saved; check the order of the "
          "parameters, and that no rank's file is missing",
          counted(shards_.size(), "rank"));
    }
  }

  void consider_unnamed() {
    if (!any_slot(shards_, has_state)) {
      agreed_.emplace();
      for (const std::size_t size : sizes_) agreed_->emplace_back(size);
      return;
    }
    if (any_slot(shards_, [](const Slot& slot) { return has_state(slot) && !slot.shape; })) {
      ask_for_parameters("the optimizer state does not show the shapes of its parameters", sizes_,
                         candidates_);
    }
    const std::optional<Assignment> replay = replay_oss(shards_);
    const bool is_oss = sharded_by_ ? sharded_by_ != ShardedBy::zero : replay && proves_oss(shards_, *replay);
    if (is_oss && any_slot(shards_, std::not_fn(has_state)) && sharded_by_ != ShardedBy::oss) {
      consider_frozen_or_unused(replay);
    } else if (is_oss) {
      if (replay && (weights_.is_none() || has_room_for(chains_of(groups_of(shards_, *replay)), candidates_)))
        admit(*replay);
    } else {
      if (weights_.is_none())
        ask_for_parameters("no model was saved with the optimizer to show the order of the parameters",
                           sizes_, candidates_);
      assumes_model_order_ = true;
      if (replay && !sharded_by_) admit_if_in_model_order(*replay);
      for_each_sorted_partition(shards_, candidates_,
                                [this](Assignment assignment) { admit(std::move(assignment)); });
    }
    if (!agreed_) {
      ask_for_parameters(
          fmt::format("no assignment of the model's parameters to {} matches the files (a rank may be "
                      "missing, or the files may hold FSDP's flat optimizer state)",
                      counted(shards_.size(), "rank")),
          sizes_, candidates_);
    }
  }

  void write(Value place, Checkpoint& out) const {
    const Groups groups = groups_of(shards_, *agreed_);
    write_groups(out.tree, place, groups, KeyedBy::position);
    if (assumes_model_order_)
      out.note(std::string(kModelOrderAssumed), {{Action::list_parameters, "if the order is different"}});

    if (all_named(groups)) {
      for (const Slot& slot : *agreed_ | std::views::join)
        out.provenance->parameter_names.push_back(slot.name);
    }
  }

 private:
  /// OSS counts a frozen parameter as one element and an unused one in full, and neither has state. With the
  /// parameters' names, both possibilities can be tried.
  void consider_frozen_or_unused(const std::optional<Assignment>& as_frozen) {
    if (as_frozen) admit_if_in_model_order(*as_frozen);
    ParameterGroups names;
    if (agreed_ && all_named(groups_of(shards_, *agreed_))) {
      for (const std::vector<Slot>& slots : *agreed_)
        std::ranges::transform(slots, std::back_inserter(names.emplace_back()), &Slot::name);
    } else if (sizes_ == std::vector{candidates_.size()}) {
      std::ranges::transform(candidates_, std::back_inserter(names.emplace_back()), &Candidate::name);
    } else {
      ask_for_parameters("some parameters have no state, and the files do not say whether they were frozen",
                         sizes_, candidates_);
    }
    agreed_.reset();
    assumes_model_order_ = true;
    consider_named(names);
  }

  void admit_if_in_model_order(Assignment assignment) {
    const auto reaches = fit_chains(chains_of(groups_of(shards_, assignment)), candidates_);
    if (!reaches) return;
    for (std::size_t group = 0; group < assignment.size(); ++group) {
      for (std::size_t index = 0; index < assignment[group].size(); ++index) {
        const Reach& reach = (*reaches)[group][index];
        if (reach.settled()) assignment[group][index].name = candidates_[reach.earliest].name;
      }
    }
    admit(std::move(assignment));
  }

  void admit(Assignment assignment) {
    if (!agreed_) agreed_ = assignment;
    for (std::size_t group = 0; group < assignment.size(); ++group) {
      for (std::size_t index = 0; index < assignment[group].size(); ++index) {
        Slot& known = (*agreed_)[group][index];
        const Slot& other = assignment[group][index];
        if (known.state.identity() != other.state.identity())
          refuse(group, index, has_state(known) ? known : other);
        if (known.name != other.name) known.name.clear();
      }
    }
  }

  [[noreturn]] void refuse(std::size_t group, std::size_t index, const Slot& slot) const {
    Names alike;
    for (const Candidate& candidate : candidates_) {
      if (candidate.shape == slot.shape) alike.push_back(candidate.name);
    }
    ask_for_parameters(fmt::format("the files fit several assignments of parameters to ranks, which differ "
                                   "at position {} of group {} (among {})",
                                   index, group, list_some(alike)),
                       sizes_, candidates_);
  }

  const OptimizerShards& shards_;
  std::optional<ShardedBy> sharded_by_;
  Value weights_;
  Candidates candidates_;
  std::vector<std::size_t> sizes_;
  std::optional<Assignment> agreed_;
  bool assumes_model_order_ = false;
};

/// An optimizer's keys and shapes, and samples of its tensors.
std::pair<std::string, std::vector<Sample>> outline_and_samples(Value optimizer) {
  std::string outline;
  std::vector<Sample> samples;
  for (const Value group : optimizer.at("param_groups").items())
    outline += fmt::format("{} ", group.at("params").items().size());
  for (const auto& [path, tensor] : list_tensors(optimizer.at("state"))) {
    outline += path + shape_text(tensor.shape());
    if (!tensor.shape().empty()) samples.push_back(sample_unless_lost(tensor));
  }
  return {outline, samples};
}

}  // namespace

OptimizerShards read_optimizer_shards(const PerRank& optimizers, Checkpoint& out) {
  OptimizerShards shards;
  StepCounts steps;
  for (std::size_t rank = 0; rank < optimizers.values.size(); ++rank) {
    const std::string& file = optimizers.files[rank];
    if (optimizers.values[rank].is_none())
      fail_mixed(file, "this file has no optimizer state, but other ranks' files do");
    Groups& groups = shards.emplace_back(in_file(file, [&] { return read_groups(optimizers.values[rank]); }));
    if (groups.size() != shards.front().size()) {
      fail_mixed(file, fmt::format("the optimizer has {} in this file, but {} has {}",
                                   counted(groups.size(), "parameter group"), optimizers.files.front(),
                                   shards.front().size()));
    }
    std::size_t index = 0;
    for (Group& group : groups) {
      for (Slot& slot : group.slots) {
        slot.name.clear();  // a rank's `param_names` are those of the whole group
        if (const auto step = step_of(slot.state))
          steps.add(file, fmt::format("state/{}/step", index), static_cast<double>(*step));
        ++index;
      }
    }
  }
  steps.require_one_save(out);
  for (std::size_t group = 0; group < shards.front().size(); ++group)
    require_same_settings(optimizers.at("param_groups").at(group));
  return shards;
}

bool is_replicated(const PerRank& optimizers, Value weights) {
  const auto others = optimizers.values | std::views::drop(1);
  if (std::ranges::all_of(others, &Value::is_none)) return true;
  const auto [outline, samples] = outline_and_samples(optimizers.values.front());
  const auto proves_nothing = [](const Sample& one, const Sample& other) {
    return !one || !other || one->find_first_not_of('\0') == std::string::npos;
  };
  bool is_proven = false;
  for (const Value other : others) {
    if (other.is_none()) return false;
    const auto [own_outline, own] = outline_and_samples(other);
    if (own_outline != outline || !std::ranges::equal(own, samples, may_be_equal)) return false;
    is_proven = is_proven || !std::ranges::equal(own, samples, proves_nothing);
  }
  if (is_proven) return true;
  // The samples are all zeros or lost. As partitions, the ranks' states could not list more
  // parameters than the model has.
  std::size_t slots = 0;
  for (const Group& group : read_groups(optimizers.values.front())) slots += group.slots.size();
  return !weights.is_none() && slots * optimizers.values.size() > parameter_candidates(weights).size();
}

void join_partitioned_optimizer(const PerRank& optimizers, Value weights, Value place,
                                const OpenOptions& options, Checkpoint& out) {
  const OptimizerShards shards = read_optimizer_shards(optimizers, out);
  AssignmentResolver resolver(shards, weights, options.sharded_by);
  if (const auto given = options.parameters ? options.parameters : saved_names(shards, weights)) {
    resolver.consider_named(*given);
  } else {
    resolver.consider_unnamed();
  }
  resolver.write(place, out);
}

void join_recorded_partition(const PerRank& optimizers, Value weights, Value place,
                             const PartitionRecord& record, Checkpoint& out) {
  if (weights.is_none()) corrupt("the folder's model.pt is missing");
  if (std::ssize(optimizers.values) != record.world_size)
    corrupt("{} records a world size of {}, but the folder has the optimizer files of {}", kPartitionFile,
            record.world_size, counted(optimizers.values.size(), "rank"));
  const OptimizerShards shards = read_optimizer_shards(optimizers, out);
  const auto size_of = [](const Names& names) { return names.size(); };
  const std::optional<Assignment> assignment =
      std::ranges::equal(record.groups, group_sizes(shards), {}, size_of)
          ? assign_named(
                shards, record.groups, weights,
                record.order == PartitionOrder::largest_first ? ShardedBy::zero : ShardedBy::oss_unfrozen)
          : std::nullopt;
  if (!assignment)
    corrupt(
        "the ranks' optimizer state does not match the partition that {} records, so the files are not from "
        "one checkpoint",
        kPartitionFile);
  write_groups(out.tree, place, groups_of(shards, *assignment), KeyedBy::position);
  std::ranges::copy(record.groups | std::views::join, std::back_inserter(out.provenance->parameter_names));
}

}  // namespace ckpt
