#include "ops/transfer_optimizer.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "ckpt/roles.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "pytorch/optimizer_state.hpp"
#include "pytorch/slot_matching.hpp"
#include "tree/paths.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

template <typename... Args>
[[noreturn]] void ask_for_new_groups(fmt::format_string<Args...> format, Args&&... args) {
  ambiguous({{Action::list_parameters, "to give the keys of each of the new optimizer's groups in order"},
             {Action::weights_only, "to leave out the optimizer state"}},
            format, std::forward<Args>(args)...);
}

/// Finds a state dict's key by a name that may have other wrappers.
class KeyFinder {
 public:
  explicit KeyFinder(Value weights) {
    const Names keys = keys_of(weights);
    for (const std::string& key : keys) by_name_.emplace(key, key);
    for (const std::string& key : keys) by_name_.emplace(kBare(key), key);
  }

  /// Empty if there is none.
  [[nodiscard]] std::string operator()(const std::string& name) const {
    const auto found = by_name_.contains(name) ? by_name_.find(name) : by_name_.find(kBare(name));
    return found == by_name_.end() ? "" : found->second;
  }

 private:
  static constexpr Unwrapping kBare{.leading_modules = std::string::npos};
  std::unordered_map<std::string, std::string> by_name_;
};

/// Training scripts group their parameters by these two, as with weight decay only for matrices.
std::pair<std::string, bool> sort_of_parameter(const std::string& key, Value weights) {
  return {key.substr(key.rfind('.') + 1), weights.at(key).tensor().shape().size() > 1};
}

class OptimizerTransfer {
 public:
  OptimizerTransfer(Checkpoint& checkpoint, const ModelChange& change, Value optimizer)
      : checkpoint_(checkpoint), change_(change), optimizer_(optimizer), groups_(read_groups(optimizer)) {}

  void run(const std::optional<ParameterGroups>& given, bool is_one_of_several) {
    const std::optional<ParameterGroups> wanted = given ? std::optional(as_new_keys(*given)) : std::nullopt;
    name_by_old_keys(wanted);
    if (wanted) {
      regroup(*wanted);
    } else {
      follow_model(is_one_of_several);
    }
    write_groups(checkpoint_.tree, optimizer_, groups_,
                 is_keyed_by_name(optimizer_) ? KeyedBy::name : KeyedBy::position);
  }

 private:
  [[nodiscard]] ParameterGroups as_new_keys(ParameterGroups given) const {
    if (given.size() != groups_.size())
      bad_request("the parameter list has {}, but the saved optimizer has {}", counted(given.size(), "group"),
                  groups_.size());
    const KeyFinder find(change_.fresh);
    std::set<std::string> seen;
    for (Names& names : given) {
      for (std::string& name : names) {
        if (find(name).empty())
          bad_request("the parameter list names \"{}\", which the new model lacks", name);
        if (!seen.insert(name = find(name)).second)
          bad_request("the parameter list names \"{}\" twice", name);
      }
    }
    return given;
  }

  /// The old groups, if the new ones differ from them only by added parameters.
  [[nodiscard]] std::optional<ParameterGroups> old_groups_in(const ParameterGroups& wanted) const {
    ParameterGroups old;
    for (const Names& names : wanted) {
      Names& own = old.emplace_back();
      for (const std::string& name : names) {
        if (const std::string* key = change_.pairing.old_key(name)) own.push_back(*key);
      }
      if (own.size() != groups_[old.size() - 1].slots.size()) return std::nullopt;
    }
    return old;
  }

  void name_by_old_keys(const std::optional<ParameterGroups>& wanted) {
    const Provenance& provenance = *checkpoint_.provenance;
    if (!all_named(groups_)) name_in_order(groups_, provenance.parameter_names);
    if (!all_named(groups_)) {
      const std::optional<ParameterGroups> old = wanted ? old_groups_in(*wanted) : std::nullopt;
      if (!old)
        checkpoint_.note(std::string(kModelOrderAssumed),
                         {{Action::list_parameters, "if the order is different"}});
      if (wanted) {
        name_slots(groups_, change_.trained, provenance.buffer_names, old);
      } else {
        name_by_order();
      }
    }
    const KeyFinder find(change_.trained);
    for (Group& group : groups_) {
      for (Slot& slot : group.slots) {
        if (find(slot.name).empty())
          unsupported({{Action::weights_only, "to leave out the optimizer state"}},
                      "the optimizer has the parameter \"{}\", which the model lacks", slot.name);
        slot.name = find(slot.name);
      }
    }
  }

  /// It does not matter which of several parameters a state belongs to, as long as all of them stay where
  /// they are.
  void name_by_order() {
    const Candidates candidates = parameter_candidates(change_.trained, checkpoint_.provenance->buffer_names);
    const auto reaches = fit_chains(chains_of(groups_), candidates);
    if (!reaches)
      ask_for_new_groups(
          "the shapes of the optimizer's state do not match the parameters in the model's order");
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      for (std::size_t index = 0; Slot& slot : groups_[group].slots) {
        const Reach& reach = (*reaches)[group][index++];
        slot.name = candidates[reach.earliest].name;
        if (reach.settled()) continue;
        doubt_ = describe_choice(reach, candidates);
        const auto changes = [&](const Candidate& candidate) {
          return slot.shape.value_or(candidate.shape) == candidate.shape &&
                 !change_.pairing.keeps(candidate.name) &&
                 (!slot.state.is_none() || change_.pairing.new_key(candidate.name) == nullptr);
        };
        if (std::ranges::any_of(
                std::span(candidates).subspan(reach.earliest, reach.latest - reach.earliest + 1), changes))
          require_no_doubt_of_names();
      }
    }
  }

  void require_no_doubt_of_names() const {
    if (!doubt_.empty())
      ask_for_new_groups("cannot tell which parameter each optimizer state belongs to: {}", doubt_);
  }

  void regroup(const ParameterGroups& wanted) {
    std::map<std::string, Value> states;
    for (const Group& group : groups_) {
      for (const Slot& slot : group.slots) {
        if (change_.pairing.keeps(slot.name)) states.emplace(*change_.pairing.new_key(slot.name), slot.state);
      }
    }
    for (std::size_t index = 0; index < groups_.size(); ++index) {
      groups_[index].slots.clear();
      for (const std::string& key : wanted[index])
        groups_[index].slots.push_back({.name = key, .state = states[key]});
    }
  }

  void follow_model(bool is_one_of_several) {
    const std::vector<Names> added = added_by_group(is_one_of_several);
    const auto positions_in = [](Value weights) {
      std::map<std::string, std::size_t> positions;
      for (const std::string& key : keys_of(weights)) positions.emplace(key, positions.size());
      return [positions](const Slot& slot) { return positions.at(slot.name); };
    };
    const auto old_position = positions_in(change_.trained);
    const auto new_position = positions_in(change_.fresh);
    for (std::size_t index = 0; index < groups_.size(); ++index) {
      std::vector<Slot>& slots = groups_[index].slots;
      const bool had_model_order = std::ranges::is_sorted(slots, {}, std::cref(old_position));
      std::erase_if(slots,
                    [this](const Slot& slot) { return change_.pairing.new_key(slot.name) == nullptr; });
      for (Slot& slot : slots)
        slot = {.name = *change_.pairing.new_key(slot.name),
                .state = change_.pairing.keeps(slot.name) ? slot.state : Value()};
      if (added[index].empty() &&
          (!had_model_order || std::ranges::is_sorted(slots, {}, std::cref(new_position))))
        continue;
      require_no_doubt_of_names();
      if (!had_model_order)
        ask_for_new_groups(
            "cannot tell where \"{}\" stands in parameter group {}, which is not in the model's order",
            added[index].front(), index);
      for (const std::string& key : added[index]) slots.push_back({.name = key});
      std::ranges::sort(slots, {}, std::cref(new_position));
    }
  }

  /// A new parameter goes where all old ones of its sort are. Those that are in no group were frozen, or are
  /// buffers.
  [[nodiscard]] std::vector<Names> added_by_group(bool is_one_of_several) const {
    const std::size_t none = groups_.size();
    std::map<std::string, std::size_t> group_of;
    for (std::size_t index = 0; index < groups_.size(); ++index) {
      for (const Slot& slot : groups_[index].slots) group_of.emplace(slot.name, index);
    }
    std::map<std::pair<std::string, bool>, std::set<std::size_t>> homes;
    std::set<std::size_t> all_homes;
    for (const Candidate& old : parameter_candidates(change_.trained)) {
      const std::size_t home = group_of.contains(old.name) ? group_of.at(old.name) : none;
      const auto sort = sort_of_parameter(old.name, change_.trained);
      homes[sort].insert(home);
      if (is_surely_a_parameter(sort.first)) all_homes.insert(home);
    }
    std::vector<Names> added(none + 1);
    for (const Candidate& fresh : parameter_candidates(change_.fresh)) {
      if (change_.pairing.old_key(fresh.name) != nullptr || change_.pairing.source_of(fresh.name) != nullptr)
        continue;
      require_no_doubt_of_names();
      const auto sort = sort_of_parameter(fresh.name, change_.fresh);
      const std::set<std::size_t>& choices =
          homes[sort].empty() && is_surely_a_parameter(sort.first) ? all_homes : homes[sort];
      if (choices.size() != 1 || is_one_of_several)
        ask_for_new_groups("cannot tell which parameter group the new \"{}\" belongs to", fresh.name);
      added[*choices.begin()].push_back(fresh.name);
    }
    return added;
  }

  /// A state dict does not mark its buffers.
  static bool is_surely_a_parameter(std::string_view name) { return name == "weight" || name == "bias"; }

  Checkpoint& checkpoint_;
  const ModelChange& change_;
  Value optimizer_;
  Groups groups_;
  std::string doubt_;  // why some slots may have the names of others
};

void require_no_pickled_optimizer(Value root) {
  walk(root, [](const Visit& at) {
    if (at.value.is(Kind::object) && at.value.mapping() == nullptr &&
        at.value.get("param_groups").is_sequence())
      unsupported({{Action::weights_only, "to leave it out"}},
                  "{} is a pickled optimizer object, which cannot be changed along with the model", at.path);
    return !at.internal && !at.value.is(Kind::tensor);
  });
}

}  // namespace

void transfer_optimizers(Checkpoint& checkpoint, const ModelChange& change,
                         const std::optional<ParameterGroups>& given) {
  require_no_pickled_optimizer(checkpoint.root);
  const std::vector<Part> optimizers = find_parts(checkpoint.root, Role::optimizer);
  if (given && optimizers.size() != 1)
    bad_request("a parameter list describes one optimizer, but the checkpoint has {}", optimizers.size());
  for (const Part& optimizer : optimizers) {
    if (!is_optimizer_state(optimizer.value))
      unsupported({{Action::weights_only, "to leave it out"}},
                  "the optimizer state at {} is flattened, and has no parameter groups to change",
                  path_text(optimizer.path));
    OptimizerTransfer(checkpoint, change, optimizer.value).run(given, optimizers.size() > 1);
  }
  checkpoint.provenance->parameter_names.clear();
}

}  // namespace ckpt
