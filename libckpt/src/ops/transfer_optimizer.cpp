#include "ops/transfer_optimizer.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <ranges>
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
  ambiguous({{Action::list_new_parameters, "to give the keys of each of the new optimizer's groups in order"},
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

/// Training scripts group their parameters by their last names and dimensions, as with weight decay only for
/// matrices.
struct ParameterSort {
  ParameterSort(const std::string& key, Value weights)
      : name(key.substr(key.rfind('.') + 1)), is_matrix(weights.at(key).tensor().shape().size() > 1) {
    const std::string layer = key.substr(0, key.size() - name.size());
    const auto has = [&](const char* other) { return weights.dict().contains(layer + other); };
    is_frozen_norm = has("running_mean") && !has("num_batches_tracked");
    is_lone_vector = !is_matrix && !(has("weight") && has("bias"));
    constexpr auto kLossWords = std::to_array<std::string_view>({"loss", "criterion", "crit"});
    is_of_loss = mentions(layer, kLossWords);
  }

  /// A state dict does not mark its buffers, such as the class weights of a loss.
  [[nodiscard]] bool is_surely_a_parameter() const {
    return (name == "weight" || name == "bias") && !is_frozen_norm && !is_lone_vector && !is_of_loss;
  }

  auto operator<=>(const ParameterSort&) const = default;

  std::string name;
  bool is_matrix;
  bool is_frozen_norm = false;
  bool is_lone_vector = false;
  bool is_of_loss = false;
};

std::set<std::string> parameter_keys(Value weights, const Names& buffers) {
  std::set<std::string> keys;
  for (const Candidate& candidate : parameter_candidates(weights, buffers)) keys.insert(candidate.name);
  return keys;
}

std::map<std::string, std::size_t> positions_in(Value weights) {
  std::map<std::string, std::size_t> positions;
  for (const std::string& key : keys_of(weights)) positions.emplace(key, positions.size());
  return positions;
}

class OptimizerTransfer {
 public:
  OptimizerTransfer(Checkpoint& checkpoint, const ModelChange& change, Value optimizer)
      : checkpoint_(checkpoint),
        change_(change),
        optimizer_(optimizer),
        groups_(read_groups(optimizer)),
        old_buffers_(checkpoint.provenance->buffer_names) {
    if (change.fresh_buffers != nullptr) adopt_buffers(*change.fresh_buffers);
  }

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
  /// The new model's buffers were buffers of the old one too, unless the optimizer shows that they were
  /// trained.
  void adopt_buffers(const Names& buffers) {
    new_buffers_ = buffers;
    Names old = old_buffers_;
    for (const std::string& name : buffers) {
      if (const std::string* key = change_.pairing.old_key(name)) old.push_back(*key);
    }
    if (fit_chains(chains_of(groups_), parameter_candidates(change_.trained, old)))
      old_buffers_ = std::move(old);
  }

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
        name = find(name);
        if (!seen.insert(name).second) bad_request("the parameter list names \"{}\" twice", name);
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
    if (!all_named(groups_)) wanted ? name_for_regrouping(*wanted) : name_by_order();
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

  /// The new list can stand for the old one only if nothing was frozen, since other layers may be frozen now.
  void name_for_regrouping(const ParameterGroups& wanted) {
    std::optional<ParameterGroups> old = old_groups_in(wanted);
    const auto in_model_order = [order = positions_in(change_.fresh)](const Names& keys) {
      return std::ranges::is_sorted(keys, {}, [&](const std::string& key) { return order.at(key); });
    };
    const Candidates candidates = parameter_candidates(change_.trained, old_buffers_);
    const auto reaches = fit_chains(chains_of(groups_), candidates);
    const bool is_settled = reaches && std::ranges::all_of(*reaches | std::views::join, &Reach::settled);
    if (slot_names(groups_).size() < candidates.size() ||
        (is_settled && std::ranges::all_of(wanted, in_model_order)))
      old.reset();
    name_slots(groups_, change_.trained, old_buffers_, old);
    checkpoint_.note(old ? "the saved optimizer is assumed to have the same groups as the new one"
                         : std::string(kModelOrderAssumed),
                     {{Action::list_parameters, "if it was different"}});
  }

  /// It does not matter which of several parameters a state belongs to, as long as all of them stay where
  /// they are.
  void name_by_order() {
    const Candidates candidates = parameter_candidates(change_.trained, old_buffers_);
    const auto reaches = fit_chains(chains_of(groups_), candidates);
    if (!reaches)
      ask_for_new_groups(
          "the shapes of the optimizer's state do not match the parameters in the model's order");
    checkpoint_.note(std::string(kModelOrderAssumed),
                     {{Action::list_parameters, "if the order is different"}});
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
      ambiguous(
          {{Action::list_parameters, "to give the keys of each of the saved optimizer's groups in order"},
           {Action::weights_only, "to leave out the optimizer state"}},
          "cannot tell which parameter each optimizer state belongs to: {}", doubt_);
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
    const auto old_position = [order = positions_in(change_.trained)](const Slot& slot) {
      return order.at(slot.name);
    };
    const auto new_position = [order = positions_in(change_.fresh)](const Slot& slot) {
      return order.at(slot.name);
    };
    const std::set<std::string> old_parameters = parameter_keys(change_.trained, old_buffers_);
    const std::set<std::string> new_parameters = parameter_keys(change_.fresh, new_buffers_);
    const auto is_gone = [&](const Slot& slot) {
      const std::string* key = change_.pairing.new_key(slot.name);
      if (key != nullptr && change_.fresh_buffers == nullptr &&
          ParameterSort(*key, change_.fresh).is_frozen_norm &&
          !ParameterSort(slot.name, change_.trained).is_frozen_norm)
        ask_for_new_groups(
            "cannot tell whether \"{}\" is still a parameter, since its layer now looks like a frozen batch "
            "norm",
            *key);
      // The new model may have tied it to another, or made it a buffer.
      return key == nullptr || (old_parameters.contains(slot.name) && !new_parameters.contains(*key));
    };
    for (std::size_t index = 0; index < groups_.size(); ++index) {
      std::vector<Slot>& slots = groups_[index].slots;
      const bool had_model_order = std::ranges::is_sorted(slots, {}, std::cref(old_position));
      std::erase_if(slots, is_gone);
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
    const std::set<std::string> old_parameters = parameter_keys(change_.trained, old_buffers_);
    std::map<ParameterSort, std::set<std::size_t>> homes;
    std::set<std::size_t> all_homes;
    for (const std::string& old : old_parameters) {
      const std::size_t home = group_of.contains(old) ? group_of.at(old) : none;
      const ParameterSort sort(old, change_.trained);
      homes[sort].insert(home);
      if (sort.is_surely_a_parameter()) all_homes.insert(home);
    }
    std::vector<Names> added(none + 1);
    for (const Candidate& fresh : parameter_candidates(change_.fresh, new_buffers_)) {
      const std::string* old = change_.pairing.old_key(fresh.name);
      if (old != nullptr && old_parameters.contains(*old)) continue;
      require_no_doubt_of_names();
      const ParameterSort sort(fresh.name, change_.fresh);
      const std::set<std::size_t>& choices =
          homes[sort].empty() && (change_.fresh_buffers != nullptr || sort.is_surely_a_parameter())
              ? all_homes
              : homes[sort];
      if (choices.size() != 1 || is_one_of_several)
        ask_for_new_groups("cannot tell which parameter group the new \"{}\" belongs to", fresh.name);
      added[*choices.begin()].push_back(fresh.name);
    }
    return added;
  }

  Checkpoint& checkpoint_;
  const ModelChange& change_;
  Value optimizer_;
  Groups groups_;
  Names old_buffers_;
  Names new_buffers_;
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
  if (optimizers.size() > 1 && find_parts(checkpoint.root, Role::weights).size() > 1)
    ambiguous({{Action::weights_only, "to leave them out"},
               {Action::exclude, "to drop the other models' optimizers"}},
              "cannot tell which of the {} optimizers trains this model", optimizers.size());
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
