#include "formats/ranks/dealt_optimizer.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <set>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/folder.hpp"
#include "formats/ranks/agreement.hpp"
#include "formats/ranks/sorted_deal.hpp"
#include "formats/step_counts.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

bool has_state(const Slot& slot) {
  return !slot.state.is_none();
}

template <typename Predicate>
bool any_slot(const Hands& hands, const Predicate& predicate) {
  return std::ranges::any_of(hands | std::views::join,
                             [&](const Group& group) { return std::ranges::any_of(group.slots, predicate); });
}

Hands read_hands(const PerRank& optimizers, Checkpoint& out) {
  Hands hands;
  StepCounts steps;
  for (std::size_t rank = 0; rank < optimizers.values.size(); ++rank) {
    const std::string& file = optimizers.files[rank];
    if (optimizers.values[rank].is_none())
      fail_mixed(file, "it has no optimizer state, and other ranks have");
    Groups& groups = hands.emplace_back(in_file(file, [&] { return read_groups(optimizers.values[rank]); }));
    if (groups.size() != hands.front().size()) {
      fail_mixed(file, fmt::format("its optimizer has {}, but {} has {}", counted(groups.size(), "group"),
                                   optimizers.files.front(), hands.front().size()));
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
  for (std::size_t group = 0; group < hands.front().size(); ++group)
    require_same_settings(optimizers.at("param_groups").at(group));
  return hands;
}

/// The names that torch keeps from 2.6 on for an optimizer that was given named parameters.
std::optional<ParameterGroups> saved_names(const Hands& hands, Value weights) {
  const std::vector<std::size_t> sizes = group_sizes(hands);
  ParameterGroups groups;
  for (std::size_t group = 0; group < sizes.size(); ++group) {
    const Value names = hands.front()[group].settings.get("param_names");
    if (!names.is_sequence() || names.items().size() != sizes[group]) return std::nullopt;
    groups.emplace_back();
    for (const Value name : names.items()) {
      if (!name.is(Kind::string) || !weights.get(name.text()).is(Kind::tensor)) return std::nullopt;
      groups.back().push_back(name.text());
    }
  }
  return groups;
}

/// Deals the named parameters by a rule; nullopt unless that gives every rank what it holds.
std::optional<Assignment> deal_named(const Hands& hands, const ParameterGroups& given, Value weights,
                                     ShardedBy rule) {
  Dealer dealer(hands);
  Assignment reading;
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
    std::vector<Slot>& slots = reading.emplace_back(order.size());
    for (const std::size_t index : order) {
      const Slot* slot = dealer.next(group);
      if (slot == nullptr || (slot->shape && *slot->shape != shape_at(index))) return std::nullopt;
      slots[index] = {given[group][index], slot->state, slot->shape};
      dealer.deal(group, rule == ShardedBy::oss && !has_state(*slot) ? 1 : element_count(shape_at(index)));
    }
  }
  return reading;
}

/// OSS keeps the user's order, so playing the deal again needs no model.
std::optional<Assignment> replay_oss(const Hands& hands) {
  Dealer dealer(hands);
  Assignment reading;
  for (const std::size_t size : group_sizes(hands)) {
    const std::size_t group = reading.size();
    std::vector<Slot>& slots = reading.emplace_back();
    while (slots.size() < size) {
      const Slot* slot = dealer.next(group);
      if (slot == nullptr) return std::nullopt;
      slots.push_back(*slot);
      dealer.deal(group, slot->shape ? element_count(*slot->shape) : 1);
    }
  }
  return reading;
}

Groups groups_of(const Hands& hands, const Assignment& reading) {
  Groups groups;
  for (const std::vector<Slot>& slots : reading)
    groups.push_back({hands.front()[groups.size()].settings, slots});
  return groups;
}

bool grows_somewhere(const std::vector<Slot>& slots) {
  std::int64_t previous = INT64_MAX;
  return std::ranges::any_of(slots, [&](const Slot& slot) {
    return slot.shape && std::exchange(previous, element_count(*slot.shape)) < element_count(*slot.shape);
  });
}

/// Whether a deal that sorts by size cannot have written the files.
bool proves_oss(const Hands& hands, const Assignment& replay) {
  return std::ranges::any_of(hands | std::views::join, grows_somewhere, &Group::slots) ||
         (!any_slot(hands, std::not_fn(has_state)) && std::ranges::any_of(replay, grows_somewhere));
}

/// Collects the possible readings, and gives up as soon as two of them put some state in different places.
class Verdict {
 public:
  Verdict(const Hands& hands, Value weights, std::optional<ShardedBy> sharded_by)
      : hands_(hands),
        sharded_by_(sharded_by),
        weights_(weights),
        candidates_(parameter_candidates(weights)),
        sizes_(group_sizes(hands)) {}

  void consider_named(const ParameterGroups& given) {
    require_group_sizes(given, sizes_);
    if (!any_slot(hands_, has_state) || weights_.is_none()) {
      consider_unnamed();
      for (std::size_t group = 0; group < given.size(); ++group) {
        for (std::size_t index = 0; index < given[group].size(); ++index)
          (*agreed_)[group][index].name = given[group][index];
      }
      return;
    }
    for (const ShardedBy rule : {ShardedBy::zero, ShardedBy::oss, ShardedBy::oss_unfrozen}) {
      if (sharded_by_.value_or(rule) != rule) continue;
      const std::optional<Assignment> reading = deal_named(hands_, given, weights_, rule);
      if (reading && !agreed_) agreed_ = reading;
      const auto state = [](const Slot& slot) { return slot.state.identity(); };
      if (reading &&
          !std::ranges::equal(*reading | std::views::join, *agreed_ | std::views::join, {}, state, state)) {
        ambiguous(
            "the files fit more than one way of dividing these parameters among the ranks; pass --sharded-by "
            "zero for ZeroRedundancyOptimizer, oss for FairScale's OSS, or oss-unfrozen for OSS with unused "
            "parameters");
      }
    }
    if (!agreed_) {
      bad_request(
          "dealing the parameters of --params to {} does not give the state in the files; check their order, "
          "and that no rank is missing",
          counted(hands_.size(), "rank"));
    }
  }

  void consider_unnamed() {
    if (!any_slot(hands_, has_state)) {
      agreed_.emplace();
      for (const std::size_t size : sizes_) agreed_->emplace_back(size);
      return;
    }
    if (any_slot(hands_, [](const Slot& slot) { return has_state(slot) && !slot.shape; })) {
      ask_for_parameters("the state does not show its parameters' shapes", sizes_, candidates_);
    }
    const std::optional<Assignment> replay = replay_oss(hands_);
    const bool is_oss = sharded_by_ ? sharded_by_ != ShardedBy::zero : replay && proves_oss(hands_, *replay);
    if (is_oss && any_slot(hands_, std::not_fn(has_state)) && sharded_by_ != ShardedBy::oss) {
      consider_frozen_or_unused(replay);
    } else if (is_oss) {
      if (replay && (weights_.is_none() || has_room_for(chains_of(groups_of(hands_, *replay)), candidates_)))
        admit(*replay);
    } else {
      if (weights_.is_none())
        ask_for_parameters("no model was saved beside it to give the order", sizes_, candidates_);
      assumes_model_order_ = true;
      if (replay && !sharded_by_) admit_if_in_model_order(*replay);
      for_each_sorted_deal(hands_, candidates_, [this](Assignment reading) { admit(std::move(reading)); });
    }
    if (!agreed_) {
      ask_for_parameters(fmt::format("no way of dealing the model's parameters to {} gives these files (is a "
                                     "rank missing, or is this the flat state of FSDP?)",
                                     counted(hands_.size(), "rank")),
                         sizes_, candidates_);
    }
  }

  void write(Value place, Checkpoint& out) const {
    const Groups groups = groups_of(hands_, *agreed_);
    write_groups(out.tree, place, groups, KeyedBy::position);
    if (assumes_model_order_) out.note(std::string(kModelOrderAssumed));

    if (all_named(groups)) {
      for (const Slot& slot : *agreed_ | std::views::join)
        out.provenance->parameter_names.push_back(slot.name);
    }
  }

 private:
  /// OSS counts a frozen parameter as one element and an unused one in full, and neither has state. With the
  /// parameters' names, both readings can be tried.
  void consider_frozen_or_unused(const std::optional<Assignment>& as_frozen) {
    if (as_frozen) admit_if_in_model_order(*as_frozen);
    ParameterGroups names;
    if (agreed_ && all_named(groups_of(hands_, *agreed_))) {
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

  void admit_if_in_model_order(Assignment reading) {
    const auto reaches = fit_chains(chains_of(groups_of(hands_, reading)), candidates_);
    if (!reaches) return;
    for (std::size_t group = 0; group < reading.size(); ++group) {
      for (std::size_t index = 0; index < reading[group].size(); ++index) {
        const Reach& reach = (*reaches)[group][index];
        if (reach.settled()) reading[group][index].name = candidates_[reach.earliest].name;
      }
    }
    admit(std::move(reading));
  }

  void admit(Assignment reading) {
    if (!agreed_) agreed_ = reading;
    for (std::size_t group = 0; group < reading.size(); ++group) {
      for (std::size_t index = 0; index < reading[group].size(); ++index) {
        Slot& known = (*agreed_)[group][index];
        const Slot& other = reading[group][index];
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
    ask_for_parameters(
        fmt::format("the files fit several deals, which differ at position {} of group {} (among {})", index,
                    group, list_some(alike)),
        sizes_, candidates_);
  }

  const Hands& hands_;
  std::optional<ShardedBy> sharded_by_;
  Value weights_;
  Candidates candidates_;
  std::vector<std::size_t> sizes_;
  std::optional<Assignment> agreed_;
  bool assumes_model_order_ = false;
};

/// An optimizer's keys and shapes, and samples of its tensors.
std::pair<std::string, std::string> outline_and_samples(Value optimizer) {
  std::string outline;
  std::string samples;
  for (const Value group : optimizer.at("param_groups").items())
    outline += fmt::format("{} ", group.at("params").items().size());
  for (const auto& [path, tensor] : list_tensors(optimizer.at("state"))) {
    outline += path + shape_text(tensor.shape());
    if (!tensor.shape().empty()) samples += sample_of(tensor);
  }
  return {outline, samples};
}

}  // namespace

bool is_replicated(const PerRank& optimizers, Value weights) {
  const auto others = optimizers.values | std::views::drop(1);
  if (std::ranges::all_of(others, &Value::is_none)) return true;
  const auto first = outline_and_samples(optimizers.values.front());
  if (!std::ranges::all_of(
          others, [&](Value other) { return !other.is_none() && outline_and_samples(other) == first; }))
    return false;
  if (first.second.find_first_not_of('\0') != std::string::npos) return true;
  // No values to go by: it is whole if the ranks together would have more parameters than the model.
  std::size_t slots = 0;
  for (const Group& group : read_groups(optimizers.values.front())) slots += group.slots.size();
  return !weights.is_none() && slots * optimizers.values.size() > parameter_candidates(weights).size();
}

void join_dealt_optimizer(const PerRank& optimizers, Value weights, Value place, const OpenOptions& options,
                          Checkpoint& out) {
  const Hands hands = read_hands(optimizers, out);
  Verdict verdict(hands, weights, options.sharded_by);
  if (const auto given = options.parameters ? options.parameters : saved_names(hands, weights)) {
    verdict.consider_named(*given);
  } else {
    verdict.consider_unnamed();
  }
  verdict.write(place, out);
}

void join_recorded_deal(const PerRank& optimizers, Value weights, Value place, const Deal& deal,
                        Checkpoint& out) {
  if (weights.is_none()) corrupt("model.pt is missing");
  if (std::ssize(optimizers.values) != deal.world_size)
    corrupt("{} is for {} ranks, but there are the files of {}", kDealFile, deal.world_size,
            optimizers.values.size());
  const Hands hands = read_hands(optimizers, out);
  const auto size_of = [](const Names& names) { return names.size(); };
  const std::optional<Assignment> reading =
      std::ranges::equal(deal.groups, group_sizes(hands), {}, size_of)
          ? deal_named(
                hands, deal.groups, weights,
                deal.order == PartitionOrder::largest_first ? ShardedBy::zero : ShardedBy::oss_unfrozen)
          : std::nullopt;
  if (!reading)
    corrupt("the ranks do not hold what {} deals them; the files are not from one checkpoint", kDealFile);
  write_groups(out.tree, place, groups_of(hands, *reading), KeyedBy::position);
  std::ranges::copy(deal.groups | std::views::join, std::back_inserter(out.provenance->parameter_names));
}

}  // namespace ckpt
