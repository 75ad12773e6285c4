#include "ckpt/optimizer.hpp"

#include <algorithm>
#include <unordered_map>

#include "ckpt/roles.hpp"
#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "ops/group_order.hpp"
#include "ops/optimizer_fit.hpp"
#include "pytorch/slot_matching.hpp"
#include "tree/paths.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

/// Each name is also listed without its wrappers, since FSDP removes them from the model's keys but not
/// always from the optimizer's.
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

class OptimizerArranger {
 public:
  OptimizerArranger(Checkpoint& checkpoint, const ArrangeOptions& options, const std::vector<Part>& parts,
                    const Part& optimizer)
      : checkpoint_(checkpoint),
        options_(options),
        optimizer_(optimizer),
        groups_(read_groups(optimizer.value)) {
    for (const Part& part : parts) {
      if (part.role == Role::weights) models_.push_back(part.value);
      is_one_of_several_ = is_one_of_several_ || (part.role == Role::optimizer && &part != &optimizer);
    }
  }

  void run() {
    const OptimizerKeys saved_keys =
        is_keyed_by_name(optimizer_.value) ? OptimizerKeys::name : OptimizerKeys::index;
    const OptimizerKeys keys = options_.keys == OptimizerKeys::as_opened ? saved_keys : options_.keys;
    Provenance& provenance = *checkpoint_.provenance;
    if (!all_named(groups_)) name_in_order(groups_, provenance.parameter_names);
    if (!all_named(groups_) &&
        (keys == OptimizerKeys::name || options_.order == ParameterOrder::model || options_.parameters)) {
      const Value model = models_.size() == 1 ? models_.front() : Value();
      if (name_slots(groups_, model, provenance.buffer_names, options_.parameters))
        checkpoint_.note(std::string(kModelOrderAssumed),
                         {{Action::list_parameters, "if the order is different"}});
    }

    const Names saved_order = slot_names(groups_);
    if (all_named(groups_)) settle_order();
    if (slot_names(groups_) != saved_order || keys != saved_keys)
      write_groups(checkpoint_.tree, optimizer_.value, groups_,
                   keys == OptimizerKeys::name ? KeyedBy::name : KeyedBy::position);
    separate_step_counts(checkpoint_.tree, optimizer_.value);
    const bool is_ours_to_settle = provenance.group_order != GroupOrder::unknown ||
                                   options_.order == ParameterOrder::saved || options_.parameters;
    if (keys == OptimizerKeys::name && options_.order != ParameterOrder::any && is_ours_to_settle)
      mark_order_as_settled(groups_);
    provenance.parameter_names = all_named(groups_) && !is_one_of_several_ ? slot_names(groups_) : Names();
  }

 private:
  /// The position of each of the optimizer's parameters in `order`, or nullopt if one is missing.
  std::optional<Positions> positions_in(const Names& order) const {
    const Names names = slot_names(groups_);
    const Unwrapping bare = Unwrapping::of(names);
    const Positions known = positions_of(order);
    Positions found;
    for (const std::string& name : names) {
      const auto entry = known.contains(name) ? known.find(name) : known.find(bare(name));
      if (entry != known.end()) found[name] = entry->second;
    }
    return found.size() == names.size() ? std::optional(std::move(found)) : std::nullopt;
  }

  /// The position of each parameter in the model, or nullopt if no model has them all.
  std::optional<Positions> model_order() const {
    if (!checkpoint_.provenance->keeps_model_order) return std::nullopt;
    for (const Value model : models_) {
      if (auto positions = positions_in(keys_of(model))) return positions;
    }
    return std::nullopt;
  }

  void sort_groups(const Positions& positions) {
    for (Group& group : groups_)
      std::ranges::sort(group.slots, {}, [&](const Slot& slot) { return positions.at(slot.name); });
  }

  void settle_order() {
    const std::optional<Positions> positions = model_order();
    if (options_.order == ParameterOrder::model && positions) {
      sort_groups(*positions);
    } else if (options_.parameters && is_described_by(*options_.parameters)) {
      follow(*options_.parameters);
    } else if (options_.order == ParameterOrder::model) {
      ambiguous({{Action::list_parameters, "to list the keys in that order"}},
                "the files do not give the model's order for the parameters of the optimizer at {}",
                path_text(optimizer_.path));
    } else if (options_.order == ParameterOrder::automatic) {
      undo_order_of_wrapper(positions);
    }
  }

  /// If there are several optimizers, the parameter list applies only to those whose parameters it names.
  [[nodiscard]] bool is_described_by(const ParameterGroups& given) const {
    return !is_one_of_several_ || positions_in(flattened(given)).has_value();
  }

  void follow(const ParameterGroups& given) {
    const std::string where = path_text(optimizer_.path);
    const Names saved_order = slot_names(groups_);
    const std::optional<Positions> positions = positions_in(flattened(given));
    if (!positions)
      bad_request("the parameter list does not list all parameters of the optimizer at {}, which are {}",
                  where, list_some(saved_order));
    // For FairScale, the parameter list serves to name the shards' parameters, and its groups may differ from
    // the saved ones.
    if (checkpoint_.provenance->group_order == GroupOrder::wrapper) {
      if (options_.order != ParameterOrder::saved) sort_groups(*positions);
      return;
    }
    if (given.size() != groups_.size())
      bad_request("the parameter list has {}, but the optimizer at {} has {}", counted(given.size(), "group"),
                  where, groups_.size());
    for (std::size_t index = 0, first = 0; index < given.size(); first += given[index++].size()) {
      // A parameter that the files do not list was frozen, and gets a slot without state.
      std::vector<Slot> slots;
      for (const std::string& name : given[index]) slots.push_back({.name = name});
      for (const Slot& slot : groups_[index].slots) {
        const std::size_t position = positions->at(slot.name);
        if (position < first || position >= first + slots.size())
          bad_request(
              "the optimizer at {} has \"{}\" in parameter group {}, but the parameter list puts it into "
              "another group",
              where, slot.name, index);
        slots[position - first] = slot;
      }
      groups_[index].slots = std::move(slots);
    }
    if (slot_names(groups_).size() > saved_order.size() && !models_.empty() && !model_order())
      bad_request("the parameter list names parameters that neither the model nor the optimizer at {} has",
                  where);
    if (options_.order == ParameterOrder::saved && slot_names(groups_) != saved_order)
      bad_request(
          "the parameter list has another order than the saved state of the optimizer at {}; to use the "
          "list's order, leave out the option that keeps the saved order",
          where);
  }

  void undo_order_of_wrapper(const std::optional<Positions>& positions) {
    const Provenance& provenance = *checkpoint_.provenance;
    if (!is_keyed_by_name(optimizer_.value) && provenance.group_order != GroupOrder::wrapper) return;
    const std::string where = path_text(optimizer_.path);
    const std::string disorder = positions ? first_disorder(*positions) : "";
    if (positions && disorder.empty()) return;
    const GroupOrder order =
        who_ordered(optimizer_.value, groups_, positions ? &*positions : nullptr, checkpoint_);
    if (order == GroupOrder::user) return;
    if (!positions)
      ambiguous({{Action::list_parameters, "to list the keys in the model's order"},
                 {Action::order_parameters, "to keep the saved order", "saved"}},
                "the optimizer at {} lists its parameters by wrapped module, but torch.optim matches state "
                "to parameters by position, and the files do not give the model's order",
                where);
    if (order == GroupOrder::unknown)
      ambiguous(
          {{Action::order_parameters, "to resume with model.parameters()", "model"},
           {Action::order_parameters, "if the script passes its parameters in the saved order", "saved"}},
          "the parameters of the optimizer at {} are not in the model's order ({}), and the files do not say "
          "whether FSDP or the training script chose their order",
          where, disorder);
    sort_groups(*positions);
    checkpoint_.note(
        fmt::format("put the parameters of the optimizer at {} into the model's order, since FSDP lists them "
                    "by wrapped module",
                    where));
  }

  /// Describes the first two parameters that are out of the model's order. Empty if there are none.
  [[nodiscard]] std::string first_disorder(const Positions& positions) const {
    for (const Group& group : groups_) {
      const auto early = std::ranges::is_sorted_until(
          group.slots, {}, [&](const Slot& slot) { return positions.at(slot.name); });
      if (early != group.slots.end())
        return fmt::format(R"("{}" comes before "{}")", std::prev(early)->name, early->name);
    }
    return {};
  }

  Checkpoint& checkpoint_;
  const ArrangeOptions& options_;
  const Part& optimizer_;
  Groups groups_;
  std::vector<Value> models_;
  bool is_one_of_several_ = false;
};

}  // namespace

void arrange_optimizers(Checkpoint& checkpoint, const ArrangeOptions& options) {
  const bool is_asked = options.keys != OptimizerKeys::as_opened || options.order == ParameterOrder::model ||
                        options.parameters;
  const std::vector<Part> parts = find_parts(checkpoint.root);
  in_file(checkpoint.origin.name, [&] {
    for (const Part& part : parts) {
      if (part.role != Role::optimizer) continue;
      if (!is_optimizer_state(part.value)) {
        if (options.keys == OptimizerKeys::index || options.order == ParameterOrder::model ||
            options.parameters)
          unsupported(
              "the optimizer state at {} is flattened and has no parameter groups to reorder or to key by "
              "index; keep it as it is, and load it with set_optimizer_state_dict()",
              path_text(part.path));
      } else if (is_asked || checkpoint.origin.world_size || needs_arranging(part.value, checkpoint)) {
        OptimizerArranger(checkpoint, options, parts, part).run();
      }
    }
  });
  if (options.order != ParameterOrder::any) checkpoint.provenance->group_order = GroupOrder::user;
  if (!checkpoint.origin.world_size) return;
  for (const Misfit& misfit : check_optimizer_fit(checkpoint.root)) {
    if (misfit.is_certain)
      checkpoint.warn(
          fmt::format("the optimizer at {} keeps state that is not shaped like its parameters, so only an "
                      "optimizer of the same kind can load it: {}",
                      path_text(misfit.path), misfit.text));
  }
}

}  // namespace ckpt
