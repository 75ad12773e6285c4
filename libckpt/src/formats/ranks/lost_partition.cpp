// A lost file takes with it the list of its rank's parameters. The optimizer's assignment is therefore
// repeated from the model's shapes, and accepted only if it gives each remaining rank what that rank saved.
#include "formats/ranks/lost_partition.hpp"

#include <algorithm>
#include <ranges>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/ranks/partitioned_optimizer.hpp"
#include "pytorch/slot_matching.hpp"
#include "tensor/lost.hpp"
#include "tensor/partition.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

/// Trying every world size, or every shorter list of parameters, takes time that grows with the square of
/// this.
constexpr std::int64_t kMostParametersToTry = 2000;

bool is_partly_lost(Value state) {
  return std::ranges::any_of(list_tensors(state), is_lost, &NamedTensor::tensor);
}

/// The `param_names` that each rank saves from torch 2.6 on, which are those of the whole group.
std::optional<ParameterGroups> names_of_whole_groups(const Groups& groups, Value weights) {
  ParameterGroups named;
  for (const Group& group : groups) {
    const Value names = group.settings.get("param_names");
    if (!names.is_sequence()) return std::nullopt;
    named.emplace_back();
    for (const Value name : names.items()) {
      if (!name.is(Kind::string) || !weights.get(name.text()).is(Kind::tensor)) return std::nullopt;
      named.back().push_back(name.text());
    }
  }
  return named;
}

Remedy remedy_to_list_parameters() {
  return {Action::list_parameters, "to give each parameter group's keys in optimizer order"};
}

class SurvivorReplay {
 public:
  SurvivorReplay(const OptimizerShards& shards, const Names& losses, ParameterGroups names, Value weights)
      : shards_(shards), losses_(losses), names_(std::move(names)), weights_(weights) {
    if (names_.size() != shards.front().size())
      ambiguous({remedy_to_list_parameters()},
                "the optimizer has {}, and the remaining files do not say which parameters are in each",
                counted(shards.front().size(), "parameter group"));
    for (const Names& group : names_) {
      sizes_.emplace_back();
      for (const std::string& name : group)
        sizes_.back().push_back(element_count(shape_of_named(weights, name)));
    }
  }

  /// Whether this many ranks would give each remaining one the parameters that it saved.
  [[nodiscard]] bool fits(PartitionOrder order, std::int64_t ranks) const {
    const std::vector<RankPartition> partitions = partition_parameters(sizes_, ranks, order);
    for (std::size_t rank = 0; rank < shards_.size(); ++rank) {
      for (std::size_t group = 0; group < names_.size() && losses_[rank].empty(); ++group) {
        const auto suits = [&](const Slot& slot, std::size_t position) {
          return !slot.shape || *slot.shape == shape_of_named(weights_, names_[group][position]);
        };
        if (!std::ranges::equal(shards_[rank][group].slots, partitions[rank][group], suits)) return false;
      }
    }
    return true;
  }

  [[nodiscard]] bool may_fit_more_ranks(PartitionOrder order) const {
    const std::int64_t parameters = std::ranges::distance(names_ | std::views::join);
    if (parameters > kMostParametersToTry) return true;
    for (std::int64_t ranks = std::ssize(shards_) + 1; ranks <= parameters; ++ranks) {
      if (fits(order, ranks)) return true;
    }
    return false;
  }

  /// Whether the remaining ranks would have saved the same shapes, but for other parameters, had the
  /// optimizer lacked one parameter, the first ones or the last ones. That is how models are usually frozen.
  [[nodiscard]] bool may_fit_fewer_parameters(PartitionOrder order) const {
    const Names& all = names_.front();
    if (std::ssize(all) > kMostParametersToTry) return true;
    const Names assumed = names_on_survivors(order);
    const auto fits_without = [&](std::ptrdiff_t begin, std::ptrdiff_t end) {
      Names fewer(all.begin(), all.begin() + begin);
      fewer.insert(fewer.end(), all.begin() + end, all.end());
      const SurvivorReplay other(shards_, losses_, {std::move(fewer)}, weights_);
      return other.fits(order, std::ssize(shards_)) && other.names_on_survivors(order) != assumed;
    };
    for (std::ptrdiff_t at = 0; at < std::ssize(all); ++at) {
      if (fits_without(at, at + 1) || fits_without(0, at) || fits_without(at, std::ssize(all))) return true;
    }
    return false;
  }

  [[nodiscard]] Groups groups(PartitionOrder order, Tree& tree) const {
    const std::vector<RankPartition> partitions = partition_parameters(sizes_, std::ssize(shards_), order);
    Groups groups;
    for (std::size_t group = 0; group < names_.size(); ++group) {
      std::vector<Slot> slots(names_[group].size());
      for (std::size_t rank = 0; rank < shards_.size(); ++rank) {
        for (std::size_t index = 0; const std::size_t position : partitions[rank][group]) {
          const std::string& name = names_[group][position];
          slots[position] = {name, losses_[rank].empty() ? shards_[rank][group].slots[index++].state
                                                         : lost_state(group, name, losses_[rank], tree)};
        }
      }
      groups.push_back({shards_.front()[group].settings, std::move(slots)});
    }
    return groups;
  }

 private:
  [[nodiscard]] Names names_on_survivors(PartitionOrder order) const {
    const std::vector<RankPartition> partitions = partition_parameters(sizes_, std::ssize(shards_), order);
    Names names;
    for (std::size_t rank = 0; rank < shards_.size(); ++rank) {
      if (!losses_[rank].empty()) continue;
      for (const std::size_t position : partitions[rank].front()) names.push_back(names_.front()[position]);
    }
    return names;
  }

  /// It has the keys of a state that was saved, so that only the state of a like optimizer can fill it.
  [[nodiscard]] Value lost_state(std::size_t group, const std::string& name, const std::string& loss,
                                 Tree& tree) const {
    const Shape shape = shape_of_named(weights_, name);
    for (const Groups& shard : shards_) {
      for (const Slot& like : shard[group].slots) {
        if (!like.shape || like.shape->size() != shape.size()) continue;
        const Value state = tree.dict();
        for (const auto& [key, value] : like.state.dict()) {
          const bool is_moment = value.is(Kind::tensor) && value.tensor().shape() == *like.shape;
          state.dict().set(key, tree.tensor(is_moment ? lost_tensor(value.tensor().dtype(), shape, loss)
                                                      : lost_value(loss)));
        }
        return state;
      }
    }
    return tree.tensor(lost_value(loss));
  }

  const OptimizerShards& shards_;
  const Names& losses_;
  ParameterGroups names_;
  Value weights_;
  std::vector<std::vector<std::int64_t>> sizes_;
};

/// OSS counts a frozen parameter as one element, and only the lost file showed whether its rank had one.
PartitionOrder order_of_survivors(const SurvivorReplay& replay, std::int64_t ranks,
                                  std::optional<ShardedBy> sharded_by) {
  if (sharded_by == ShardedBy::oss_unfrozen) return PartitionOrder::as_given;
  if (sharded_by == ShardedBy::zero || (!sharded_by && !replay.fits(PartitionOrder::as_given, ranks)))
    return PartitionOrder::largest_first;
  Remedies remedies = {
      {Action::give_sharded_by, "for FairScale's OSS with no frozen parameter", "oss-unfrozen"}};
  if (replay.fits(PartitionOrder::largest_first, ranks))
    remedies.push_back({Action::give_sharded_by, "for ZeroRedundancyOptimizer", "zero"});
  ambiguous(
      std::move(remedies),
      "the files may be from FairScale's OSS, whose assignment of parameters to ranks depends on whether "
      "the lost ranks had frozen parameters");
}

}  // namespace

bool is_replicated_on_survivors(const Merged& family, const LocalOptimizer& optimizer, Value weights,
                                const OpenOptions& options) {
  PerRank survivors;
  for (std::size_t rank = 0; rank < family.losses.size(); ++rank) {
    if (family.losses[rank].empty()) survivors.values.push_back(optimizer.by_rank[rank]);
  }
  if (survivors.values.size() > 1) return is_replicated(survivors, weights);
  // A lone survivor has nothing to be compared with, so it has to list every parameter.
  const std::int64_t parameters = options.parameters
                                      ? std::ranges::distance(*options.parameters | std::views::join)
                                      : std::ssize(parameter_candidates(weights));
  return parameters > 0 && std::ssize(slot_names(read_groups(optimizer.place))) >= parameters;
}

void mend_from_replicas(const LocalOptimizer& optimizer) {
  Dict& states = optimizer.place.at("state").dict();
  for (const auto [key, state] : states) {
    if (!is_partly_lost(state)) continue;
    for (const Value replica : optimizer.by_rank) {
      const Value* copy = replica.is_none() ? nullptr : replica.at("state").dict().find(key);
      if (copy == nullptr || is_partly_lost(*copy)) continue;
      states.set(key, *copy);
      break;
    }
  }
}

void join_surviving_partitions(const Merged& family, const LocalOptimizer& optimizer, Value weights,
                               const std::optional<PartitionRecord>& record, const OpenOptions& options,
                               Checkpoint& out) {
  if (weights.is_none()) corrupt("there is no model to show which parameters the lost ranks held");
  const OptimizerShards shards = read_optimizer_shards({optimizer.by_rank, family.files}, out);
  const std::int64_t ranks = std::ssize(shards);
  std::optional<ParameterGroups> names = record ? record->groups : options.parameters;
  if (!names) names = names_of_whole_groups(shards.front(), weights);
  const bool are_names_assumed = !names;
  if (are_names_assumed)
    std::ranges::transform(parameter_candidates(weights), std::back_inserter(names.emplace(1).front()),
                           &Candidate::name);

  const SurvivorReplay replay(shards, family.losses, *names, weights);
  const PartitionOrder order = record ? record->order : order_of_survivors(replay, ranks, options.sharded_by);
  const bool is_count_known = record || family.world_size_recorded || options.world_size;
  const Remedy give_count{Action::give_world_size, "with the number of ranks that saved"};
  if (!is_count_known && replay.may_fit_more_ranks(order))
    ambiguous({give_count}, "the files do not record how many ranks there were, and it may be more than {}",
              ranks);
  if ((record && record->world_size != ranks) || !replay.fits(order, ranks)) {
    Remedies remedies = {remedy_to_list_parameters()};
    if (!is_count_known) remedies.push_back(give_count);
    ambiguous(record ? Remedies() : remedies,
              "assigning the parameters to {} does not give the state that the remaining ranks saved",
              counted(shards.size(), "rank"));
  }
  if (are_names_assumed && replay.may_fit_fewer_parameters(order))
    ambiguous(
        {remedy_to_list_parameters()},
        "the files do not name the optimizer's parameters, and the remaining state would belong to other "
        "parameters if some were frozen");
  if (are_names_assumed)
    out.warn(
        fmt::format("the files do not name the optimizer's parameters, so it is assumed to have all {} of "
                    "the model's, in the model's order",
                    names->front().size()),
        {{Action::list_parameters, "if it has others, or another order"}});
  write_groups(out.tree, optimizer.place, replay.groups(order, out.tree), KeyedBy::position);
  std::ranges::copy(*names | std::views::join, std::back_inserter(out.provenance->parameter_names));
}

}  // namespace ckpt
