#include "ckpt/optimizer.hpp"

#include <algorithm>
#include <unordered_map>

#include "ckpt/roles.hpp"
#include "ckpt/walk.hpp"

#include "io/fail.hpp"
#include "model/slot_matching.hpp"
#include "ops/optimizer_fit.hpp"

namespace ckpt {
namespace {

using Positions = std::unordered_map<std::string, std::size_t>;

/// Names lose their wrappers, since FSDP cleans them out of the model's keys and not always the optimizer's.
Positions positions_of(const Names& names) {
  const Unwrapping bare = Unwrapping::of(names);
  Positions positions;
  for (const std::string& name : names) positions.emplace(bare(name), positions.size());
  for (std::size_t index = 0; index < names.size(); ++index) positions[names[index]] = index;
  return positions;
}

Names flattened(const ParameterGroups& groups) {
  Names names;
  for (const Names& group : groups) names.insert(names.end(), group.begin(), group.end());
  return names;
}

class Arranger {
 public:
  Arranger(Checkpoint& checkpoint, const ArrangeOptions& options, const std::vector<Part>& parts,
           const Part& optimizer)
      : checkpoint_(checkpoint),
        options_(options),
        optimizer_(optimizer),
        groups_(read_groups(optimizer.value)) {
    for (const Part& part : parts) {
      if (part.role == Role::weights) models_.push_back(part.value);
    }
  }

  void run() {
    const OptimizerKeys saved_keys =
        is_keyed_by_name(optimizer_.value) ? OptimizerKeys::name : OptimizerKeys::index;
    const OptimizerKeys keys = options_.keys == OptimizerKeys::as_opened ? saved_keys : options_.keys;
    if (!all_named(groups_)) name_in_order(groups_, checkpoint_.origin.parameter_names);
    const bool contradicted = all_named(groups_) && contradicts_given_names();
    if (!all_named(groups_) &&
        (keys == OptimizerKeys::name || options_.order == ParameterOrder::model || options_.parameters)) {
      const Value model = models_.size() == 1 ? models_.front() : Value();
      if (name_slots(groups_, model, checkpoint_.origin.buffer_names, options_.parameters)) {
        checkpoint_.note(std::string(kModelOrderAssumed));
      }
    }
    warn_of_one_ranks_share();
    const bool reordered = all_named(groups_) && options_.order != ParameterOrder::any && settle_order();
    if (contradicted && contradicts_given_names()) {
      checkpoint_.warn(
          fmt::format("--params is not followed for {}, whose files have other names or another order",
                      path_text(optimizer_.path)));
    }
    if (reordered || keys != saved_keys)
      write_groups(checkpoint_.tree, optimizer_.value, groups_,
                   keys == OptimizerKeys::name ? KeyedBy::name : KeyedBy::position);
    if (options_.keys != OptimizerKeys::as_opened || options_.order != ParameterOrder::saved) {
      separate_step_counts(checkpoint_.tree, optimizer_.value);
    } else if (shares_step_counts(optimizer_.value)) {
      checkpoint_.warn(
          fmt::format("parameters of {} share one `step` tensor, which plain torch.optim would count up once "
                      "for each; --param-order model gives each its own",
                      path_text(optimizer_.path)));
    }
  }

 private:
  /// DCP takes state that is keyed by position for the same on all ranks, and keeps one rank's of each key.
  void warn_of_one_ranks_share() {
    const Origin& origin = checkpoint_.origin;
    if (origin.format != Format::dcp || origin.world_size.value_or(1) == 1 ||
        is_keyed_by_name(optimizer_.value) || models_.size() != 1)
      return;
    std::size_t slots = 0;
    for (const Group& group : groups_) slots += group.slots.size();
    const std::size_t candidates = parameter_candidates(models_.front()).size();
    if (slots >= candidates) return;
    checkpoint_.warn(
        fmt::format("{} lists {} of the model's {} entries; unless the rest are frozen or buffers, each rank "
                    "saved its own optimizer, and DCP has not kept them all",
                    path_text(optimizer_.path), slots, candidates));
  }

  /// Where each of the optimizer's parameters stands in `order`; nullopt if one is not there.
  std::optional<Positions> positions_in(const Names& order) const {
    const Names names = slot_names();
    const Unwrapping bare = Unwrapping::of(names);
    const Positions known = positions_of(order);
    Positions found;
    for (const std::string& name : names) {
      const auto entry = known.contains(name) ? known.find(name) : known.find(bare(name));
      if (entry != known.end()) found[name] = entry->second;
    }
    return found.size() == names.size() ? std::optional(std::move(found)) : std::nullopt;
  }

  /// Where each stands in the model; nullopt if no model has them all.
  std::optional<Positions> model_order() const {
    if (!checkpoint_.origin.keeps_model_order)
      return options_.parameters ? positions_in(flattened(*options_.parameters)) : std::nullopt;
    for (const Value model : models_) {
      if (auto positions = positions_in(keys_of(model))) return positions;
    }
    return std::nullopt;
  }

  /// Where the shards have lost the model's order, the given names stand for that and contradict nothing.
  bool contradicts_given_names() const {
    if (!options_.parameters || !checkpoint_.origin.keeps_model_order) return false;
    const std::optional<Positions> given = positions_in(flattened(*options_.parameters));
    return !given || !std::ranges::is_sorted(slot_names(), {},
                                             [&](const std::string& name) { return given->at(name); });
  }

  Names slot_names() const {
    Names names;
    for (const Group& group : groups_) {
      for (const Slot& slot : group.slots) names.push_back(slot.name);
    }
    return names;
  }

  /// Returns whether a group was reordered.
  bool settle_order() {
    const std::optional<Positions> positions = model_order();
    const std::string where = path_text(optimizer_.path);
    if (!positions) {
      if (options_.order == ParameterOrder::model) {
        ambiguous(
            "the files do not give the model's order for {}; pass --params params.json with the keys in that "
            "order",
            where);
      }
      if (!checkpoint_.origin.keeps_model_order) {
        checkpoint_.warn(
            fmt::format("{} lists its parameters by wrapped module, which need not be the model's order, and "
                        "torch.optim pairs by position; pass --param-order model with --params",
                        where));
      }
      return false;
    }
    const auto position = [&](const Slot& slot) { return positions->at(slot.name); };
    bool reordered = false;
    for (std::size_t index = 0; index < groups_.size(); ++index) {
      std::vector<Slot>& slots = groups_[index].slots;
      const auto early = std::ranges::is_sorted_until(slots, {}, position);
      if (early == slots.end()) continue;
      if (options_.order == ParameterOrder::model) {
        std::ranges::sort(slots, {}, position);
        reordered = true;
      } else {
        checkpoint_.warn(fmt::format(
            "group {} of {} is not in the model's order (\"{}\" comes before \"{}\"), and torch.optim "
            "pairs by position; to resume with model.parameters(), pass --param-order model",
            index, where, std::prev(early)->name, early->name));
      }
    }
    return reordered;
  }

  Checkpoint& checkpoint_;
  const ArrangeOptions& options_;
  const Part& optimizer_;
  Groups groups_;
  std::vector<Value> models_;
};

}  // namespace

void arrange_optimizers(Checkpoint& checkpoint, const ArrangeOptions& options) {
  const bool changes = options.keys != OptimizerKeys::as_opened || options.order != ParameterOrder::saved;
  const std::vector<Part> parts = find_parts(checkpoint.root);
  in_file(checkpoint.origin.name, [&] {
    for (const Part& part : parts) {
      if (part.role != Role::optimizer) continue;
      if (is_optimizer_state(part.value)) {
        Arranger(checkpoint, options, parts, part).run();
      } else if (options.keys == OptimizerKeys::index || options.order == ParameterOrder::model) {
        unsupported("{} is flattened, which has lost its groups; load it with set_optimizer_state_dict",
                    path_text(part.path));
      }
    }
  });
  if (changes) checkpoint.origin.parameter_names.clear();
  if (!checkpoint.origin.world_size) return;
  for (const Misfit& misfit : check_optimizer_fit(checkpoint.root)) {
    if (misfit.is_certain)
      checkpoint.warn(fmt::format("{} does not fit the model, and may be one rank's own state: {}",
                                  path_text(misfit.path), misfit.text));
  }
}

}  // namespace ckpt
