// Stage 0: a plain optimizer state keyed by position, with master weights beside it in mixed precision.

#include <algorithm>
#include <map>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "formats/deepspeed/master_matching.hpp"
#include "formats/deepspeed/stage.hpp"
#include "formats/flat_state.hpp"
#include "pytorch/slot_matching.hpp"
#include "tensor/source.hpp"
#include "tree/provenance.hpp"

namespace ckpt::deepspeed {
namespace {

Value plain_optimizer(Value saved) {
  return saved.get("optimizer_state_dict").is_none() ? saved : saved.at("optimizer_state_dict");
}

Trained read_per_parameter(const std::vector<Stage>& stages) {
  const Stage& first = stages.front();
  Trained trained;
  std::vector<std::vector<Tensor>> masters;
  for (const Stage& stage : stages) {
    const Value saved = stage.out.tree.copy(stage.saved("optimizer"));
    Groups groups = read_groups(plain_optimizer(saved));
    masters.resize(std::max(masters.size(), groups.size()));
    for (std::size_t group = 0; group < groups.size() && !saved.get("fp32_groups").is_none(); ++group) {
      for (std::size_t index = 0; index < groups[group].slots.size(); ++index) {
        const Tensor& master =
            masters[group].emplace_back(saved.at("fp32_groups").at(group).at(index).tensor());
        groups[group].slots[index].shape = master.shape();
      }
    }
    append(trained, {.groups = std::move(groups)});
  }
  if (!masters.empty() && !masters.front().empty()) {
    name_slots_by_masters(trained.groups, masters, first);
  } else if (name_slots(trained.groups, first.weights, first.out.provenance->buffer_names,
                        first.options.parameters)) {
    first.out.note(std::string(kModelOrderAssumed), {{Action::list_parameters, "if the order is different"}});
  }
  for (std::size_t group = 0; group < masters.size(); ++group) {
    for (std::size_t index = 0; index < masters[group].size(); ++index) {
      trained.masters.push_back({trained.groups[group].slots.at(index).name, masters[group][index]});
    }
  }
  return trained;
}

/// With FusedAdam, the stored parameters of a group are views of one flat buffer, in the group's order.
Parameters parameters_viewing_one_buffer(const Stage& stage, const Candidates& candidates,
                                         std::int64_t size) {
  std::map<const Storage*, std::map<std::int64_t, Parameter>> by_storage;
  for (const Candidate& candidate : candidates) {
    const Tensor& tensor = stage.weights.at(candidate.name).tensor();
    const View* view = view_of(tensor);
    if (view != nullptr && std::cmp_equal(view->storage->size() / element_size(tensor.dtype()), size)) {
      by_storage[view->storage.get()].emplace(view->offset, Parameter{candidate.name, candidate.shape});
    }
  }
  if (by_storage.size() != 1)
    ask_for_parameters(
        "the master weights are one flat buffer, and the model's weights do not show the order within it", {},
        candidates);
  Parameters parameters;
  for (const auto& [offset, parameter] : by_storage.begin()->second) parameters.push_back(parameter);
  return parameters;
}

Trained read_flat(const Stage& stage) {
  const Value saved = stage.saved("optimizer");
  const Groups flat_groups = read_groups(plain_optimizer(saved));
  const Candidates candidates = parameter_candidates(stage.weights, stage.out.provenance->buffer_names);
  const std::optional<ParameterGroups>& given = stage.options.parameters;
  if (given && given->size() != flat_groups.size())
    bad_request("the parameter list has {} groups, but the saved optimizer has {}", given->size(),
                flat_groups.size());
  const std::span file(&stage.model_file.origin.name, 1);
  Trained trained;
  for (std::size_t group = 0; group < flat_groups.size(); ++group) {
    const PerRank masters{{saved.at("fp32_groups_flat").at(group)}, file};
    const FlatParts parts = parts_of(masters);
    Stripes stripes{.length = parts->front().numel()};
    Parameters parameters =
        given ? Parameters() : parameters_viewing_one_buffer(stage, candidates, stripes.length);
    for (const std::string& name : given ? (*given)[group] : Names())
      parameters.push_back({name, shape_of_named(stage.weights, name)});
    if (!stage.options.skip_optimizer && flat_groups[group].slots.empty())
      corrupt("the optimizer's parameter group {} does not list its flat buffer", group);
    const Value saved_state = stage.options.skip_optimizer ? Value() : flat_groups[group].slots.at(0).state;
    const FlatState state({{saved_state}, file}, [&](const PerRank& tensors) {
      require_sizes(tensors, [&](auto) { return std::pair(stripes.length, stripes.length); });
    });
    trained.groups.push_back({.settings = stage.out.tree.copy(flat_groups[group].settings)});
    for (const auto& [name, shape] : parameters) {
      trained.masters.push_back({name, in_tensor(name, [&] { return striped(parts, stripes, shape); })});
      trained.groups.back().slots.push_back({name, state.share(stage.out.tree, stripes, shape)});
      stripes.skip += element_count(shape);
    }
    if (stripes.skip != stripes.length) {
      ask_for_parameters(
          fmt::format(
              "the flat buffer of parameter group {} has {} elements, but the group's parameters have {}",
              group, stripes.length, stripes.skip),
          {}, candidates);
    }
  }
  return trained;
}

}  // namespace

Trained read_unsharded(const std::vector<Stage>& stages) {
  const Stage& first = stages.front();
  const Value saved = first.saved("optimizer");
  const bool is_flat = !saved.get("fp32_groups_flat").is_none();
  const bool weights_only = first.options.skip_optimizer;
  Trained trained;
  try {
    if (first.files.has_expert_optimizers || (is_flat && stages.size() > 1)) {
      ambiguous({{Action::weights_only, "to skip the optimizer state"}},
                "this MoE or pipeline run was saved without ZeRO, so its files do not record which parameter "
                "each optimizer state belongs to");
    }
    if (is_flat) {
      trained = read_flat(first);
    } else if (!saved.is_none() && !(weights_only && saved.get("fp32_groups").is_none())) {
      trained = read_per_parameter(stages);
    }
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::ambiguous || !weights_only) throw;
    first.out.warn(
        "took the weights in training precision, since the files do not say which parameters the master "
        "weights belong to");
  }
  trained.layout = "stage 0";
  trained.loss_scaler = read_loss_scaler(saved, first.out.tree);
  return trained;
}

}  // namespace ckpt::deepspeed
