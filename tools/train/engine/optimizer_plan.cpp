#include "engine/optimizer_plan.hpp"

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_map>

#include "ckpt/roles.hpp"
#include "ckpt/select.hpp"
#include "ckpt/torch.hpp"

#include "base/fail.hpp"
#include "pytorch/slot_matching.hpp"
#include "tree/provenance.hpp"

namespace trainer {
namespace {

/// ClassyVision's two groups, the second for batch norm, and then the config's own. Empty ones are left out.
std::vector<ParameterGroup> make_groups(const Config& config, const std::vector<Parameter>& parameters) {
  const OptimizerConfig& optimizer = config.optimizer.value();
  constexpr std::size_t kBuiltIn = 2;
  std::vector<ParameterGroup> groups(kBuiltIn, {optimizer.options});
  if (!config.bn_weight_decay) groups.back().options["weight_decay"] = fixed_value(0);
  for (const GroupConfig& own : optimizer.groups) groups.push_back({own.options});
  for (const Parameter& parameter : parameters) {
    const auto own = std::ranges::find_if(optimizer.groups, [&](const GroupConfig& group) {
      return !group.params.empty() && ckpt::Filter{.include = group.params}.includes(parameter.name);
    });
    const std::size_t index = own != optimizer.groups.end()
                                  ? kBuiltIn + static_cast<std::size_t>(own - optimizer.groups.begin())
                              : parameter.is_batch_norm ? 1
                                                        : 0;
    groups[index].parameters.push_back(parameter.tensor);
    groups[index].names.push_back(parameter.name);
  }
  for (std::size_t index = kBuiltIn; index < groups.size(); ++index) {
    if (groups[index].parameters.empty())
      usage_error(
          "\"optimizer.param_groups[{}].params\" matches no trainable parameter that is not already "
          "in an earlier group",
          index - kBuiltIn);
  }
  std::erase_if(groups, [](const ParameterGroup& group) { return group.parameters.empty(); });
  return groups;
}

/// A state dict does not name its optimizer's class, but each of these has a setting of its own.
std::string kind_of_saved(ckpt::Value settings, ckpt::Checkpoint& checkpoint) {
  if (!settings.get("nesterov").is_none()) return "sgd";
  if (!settings.get("centered").is_none()) return "rmsprop";
  if (settings.get("amsgrad").is_none())
    ckpt::unsupported({{ckpt::Action::weights_only, "to test the weights alone"}},
                      "the saved optimizer is not SGD, Adam, AdamW or RMSprop, so its steps cannot be taken");
  if (const ckpt::Value decoupled = settings.get("decoupled_weight_decay"); !decoupled.is_none())
    return decoupled.as_bool() ? "adamw" : "adam";
  checkpoint.note("the saved optimizer does not say whether it is Adam or AdamW, so the steps use AdamW");
  return "adamw";
}

bool has_shapes_of(const ckpt::Groups& saved, const std::vector<ParameterGroup>& own) {
  return std::ranges::equal(saved, own, [](const ckpt::Group& theirs, const ParameterGroup& ours) {
    return std::ranges::equal(theirs.slots, ours.parameters,
                              [](const ckpt::Slot& slot, const at::Tensor& parameter) {
                                return !slot.shape || *slot.shape == parameter.sizes().vec();
                              });
  });
}

/// Gives each slot the model's name for its parameter.
void name_saved(ckpt::Groups& saved, ckpt::Checkpoint& checkpoint, const Model& model,
                const OptimizerPlan& plan) {
  ckpt::Provenance& provenance = *checkpoint.provenance;
  if (!ckpt::all_named(saved)) ckpt::name_in_order(saved, provenance.parameter_names);
  ckpt::Tree tree;
  const ckpt::Value weights = ckpt::torch::state_dict(tree, model);
  if (provenance.given_parameters && !ckpt::all_named(saved)) {
    std::vector<std::size_t> sizes;
    for (const ckpt::Group& group : saved) sizes.push_back(group.slots.size());
    ckpt::require_group_sizes(*provenance.given_parameters, sizes);
    ckpt::Names names;
    std::ranges::copy(*provenance.given_parameters | std::views::join, std::back_inserter(names));
    ckpt::name_in_order(saved, names);
  } else if (!ckpt::all_named(saved) && has_shapes_of(saved, plan.groups)) {
    ckpt::Names names;
    for (const ParameterGroup& group : plan.groups)
      names.insert(names.end(), group.names.begin(), group.names.end());
    ckpt::name_in_order(saved, names);
  } else if (!ckpt::all_named(saved)) {
    // A script passes either all parameters to its optimizer, or the trainable ones.
    const bool lists_frozen = ckpt::slot_names(saved).size() > model.trainable().size();
    ckpt::Names others = model.named_buffers().keys();
    for (const auto& parameter : model.named_parameters()) {
      if (!lists_frozen && !parameter.value().requires_grad()) others.push_back(parameter.key());
    }
    std::ignore = ckpt::name_slots(saved, weights, others, std::nullopt);
  }
  provenance.parameter_names = ckpt::slot_names(saved);

  const ckpt::Unwrapping bare = ckpt::Unwrapping::of(provenance.parameter_names);
  for (ckpt::Group& group : saved) {
    for (ckpt::Slot& slot : group.slots) {
      if (!weights.dict().contains(slot.name)) slot.name = bare(slot.name);
    }
  }
}

bool are_alike(const OptionSchedules& one, const OptionSchedules& other) {
  return std::ranges::equal(one, other, [](const auto& left, const auto& right) {
    return left.second.interval == right.second.interval &&
           std::ranges::all_of(std::array{0.0, 0.5},
                               [&](double where) { return left.second.at(where) == right.second.at(where); });
  });
}

/// Builds the plan's counterpart of a saved group.
class Regrouping {
 public:
  Regrouping(const OptimizerPlan& plan, const Model& model, const Request& request)
      : plan_(&plan), request_(&request) {
    for (const auto& parameter : model.named_parameters())
      parameters_.emplace(parameter.key(), std::pair(parameters_.size(), parameter.value()));
    for (const ParameterGroup& group : plan.groups) {
      for (const at::Tensor& parameter : group.parameters)
        options_.emplace(parameter.unsafeGetTensorImpl(), &group.options);
    }
  }

  [[nodiscard]] ParameterGroup counterpart_of(const ckpt::Group& saved) {
    ParameterGroup group;
    for (const ckpt::Slot& slot : saved.slots) {
      if (!parameters_.contains(slot.name))
        usage_error("the saved optimizer lists \"{}\", which is not a parameter of the model", slot.name);
      if (taken_.insert(parameters_.at(slot.name).second.unsafeGetTensorImpl()).second)
        group.names.push_back(slot.name);
    }
    // The results of two trials are compared by position, whatever order their files had.
    if (request_->is_trial)
      std::ranges::sort(group.names, {},
                        [this](const std::string& name) { return parameters_.at(name).first; });

    const OptionSchedules* options = nullptr;
    for (const std::string& name : group.names) {
      const auto own =
          options_.find(group.parameters.emplace_back(parameters_.at(name).second).unsafeGetTensorImpl());
      if (own == options_.end()) continue;
      if (options == nullptr) options = own->second;
      if (request_->hyperparameters != Hyperparameters::saved && !are_alike(*options, *own->second))
        usage_error(
            "the saved optimizer has \"{}\" and \"{}\" in one parameter group, but the config gives them "
            "different settings; pass --hyperparameters saved to keep the checkpoint's groups",
            group.names.front(), name);
    }
    group.options = options != nullptr ? *options : plan_->config.options;
    return group;
  }

  [[nodiscard]] bool has_taken(const at::Tensor& parameter) const {
    return taken_.contains(parameter.unsafeGetTensorImpl());
  }

 private:
  const OptimizerPlan* plan_;
  const Request* request_;
  std::unordered_map<std::string, std::pair<std::size_t, at::Tensor>> parameters_;  // with their positions
  std::unordered_map<const void*, const OptionSchedules*> options_;
  std::set<const void*> taken_;
};

std::set<std::set<const void*>> members_of(const std::vector<ParameterGroup>& groups) {
  std::set<std::set<const void*>> all;
  for (const ParameterGroup& group : groups) {
    std::set<const void*> members;
    for (const at::Tensor& parameter : group.parameters) {
      if (parameter.requires_grad()) members.insert(parameter.unsafeGetTensorImpl());
    }
    all.insert(std::move(members));
  }
  all.erase(std::set<const void*>());
  return all;
}

}  // namespace

OptimizerPlan plan_optimizer(const Config& config, const std::vector<Parameter>& parameters) {
  if (parameters.empty()) usage_error("the model has no trainable parameter");
  return {config.optimizer.value(), make_groups(config, parameters)};
}

void follow_saved_optimizer(OptimizerPlan& plan, ckpt::Checkpoint& checkpoint, const Model& model,
                            const Request& request) {
  const std::vector<ckpt::Part> parts = ckpt::find_parts(checkpoint.root, ckpt::Role::optimizer);
  // Loading reports a checkpoint that has no single optimizer to follow.
  if (parts.size() != 1 || !ckpt::is_optimizer_state(parts.front().value)) return;
  ckpt::Groups saved = ckpt::read_groups(parts.front().value);
  if (saved.empty()) return;

  if (const std::string kind = request.takes_saved_optimizer
                                   ? kind_of_saved(saved.front().settings, checkpoint)
                                   : plan.config.name;
      kind != plan.config.name) {
    // All settings are about to be loaded.
    plan.config = {.name = kind, .options = {{"momentum", fixed_value(0)}}};
    for (ParameterGroup& group : plan.groups) group.options = plan.config.options;
  }

  const bool was_named = ckpt::all_named(saved);
  name_saved(saved, checkpoint, model, plan);
  Regrouping regrouping(plan, model, request);
  std::vector<ParameterGroup> groups;
  for (const ckpt::Group& group : saved) groups.push_back(regrouping.counterpart_of(group));
  if (members_of(groups) == members_of(plan.groups) && (was_named || has_shapes_of(saved, plan.groups)))
    return;

  for (const Parameter& parameter : model.trainable()) {
    if (regrouping.has_taken(parameter.tensor)) continue;
    if (!request.is_trial)
      usage_error("the saved optimizer does not list \"{}\"; if it was frozen, add it to \"model.frozen\"",
                  parameter.name);
    checkpoint.warn(
        fmt::format("the saved optimizer does not list all trainable parameters, so the steps leave those "
                    "such as \"{}\" as they are",
                    parameter.name));
    break;
  }
  plan.groups = std::move(groups);
}

}  // namespace trainer
