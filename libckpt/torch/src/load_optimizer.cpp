#include <fmt/ranges.h>

#include "ckpt/roles.hpp"
#include "ckpt/torch.hpp"
#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "optimizer_fields.hpp"
#include "pytorch/name_lookup.hpp"
#include "pytorch/optimizer_state.hpp"
#include "tensor/numbers.hpp"
#include "tree/provenance.hpp"
#include "tree/scalar.hpp"

namespace ckpt::torch {
namespace {

double saved_number(Value value) {
  const std::optional<double> number = scalar_of(value);
  if (!number) corrupt("the saved optimizer has {} where a number was expected", repr(value));
  return *number;
}

/// A setting that was not saved keeps its value.
struct SettingsReader {
  Value saved;
  std::string_view kind;

  void setting(std::string_view name, double& number) const {
    if (!saved.get(name).is_none()) number = saved_number(saved.at(name));
  }
  void setting(std::string_view name, bool& flag) const {
    if (!saved.get(name).is_none()) flag = saved.at(name).as_bool();
  }
  void setting(std::string_view name, std::tuple<double, double>& pair) const {
    if (!saved.get(name).is_none())
      pair = {saved_number(saved.at(name).at(std::size_t{0})), saved_number(saved.at(name).at(1))};
  }
  void kernel_choice(std::string_view /*name*/, Value /*python_default*/) const {}
  void fixed(std::string_view name, bool required) const {
    bool flag = required;
    setting(name, flag);
    if (flag != required)
      bad_request("the saved optimizer has {}={}, which LibTorch's {} does not support", name,
                  repr(saved.at(name)), kind);
  }
};

struct StateReader {
  Value saved;
  std::string_view kind;
  const at::Tensor& parameter;
  const ReadShard& read_shard;
  Names unread = keys_of(saved);
  bool is_held = true;

  void step(std::int64_t& count) { count = static_cast<std::int64_t>(saved_number(take("step"))); }

  void moment(std::string_view name, at::Tensor& tensor, bool is_used) {
    if (!is_used && saved.get(name).is_none()) return;
    const Tensor& stored = take(name).tensor();
    const at::Tensor values = read_shard ? read_shard(stored, parameter) : to_torch(stored);
    is_held = values.defined();
    if (!is_held) return;
    if (values.sizes() != parameter.sizes()) {
      bad_request("the saved {} has the shape {}, but the parameter has the shape {}", name,
                  shape_text(stored.shape()), shape_text(parameter.sizes().vec()));
    }
    tensor = values.to(parameter.device(), parameter.scalar_type());
  }

  Value take(std::string_view name) {
    if (saved.get(name).is_none())
      bad_request("the saved state has no {}, which {} needs with these settings", name, kind);
    std::erase(unread, name);
    return saved.at(name);
  }
};

Groups saved_groups(const Checkpoint& checkpoint) {
  std::vector<Part> parts = find_parts(checkpoint.root);
  std::erase_if(parts, [](const Part& part) { return !is_optimizer_state(part.value); });
  if (parts.size() != 1)
    bad_request("the checkpoint has {}, but exactly one is needed", counted(parts.size(), "optimizer state"));
  Groups groups = read_groups(parts.front().value);
  name_in_order(groups, checkpoint.provenance->parameter_names);
  return groups;
}

/// Puts the saved groups into the optimizer's own order.
Groups pair_by_name(const Groups& saved, const optim::Optimizer& optimizer,
                    const std::vector<NamedTorchTensor>& weights) {
  Names names;
  for (const Group& group : saved)
    std::ranges::transform(group.slots, std::back_inserter(names), &Slot::name);
  Names own_names;
  std::ranges::transform(weights, std::back_inserter(own_names), &NamedTorchTensor::name);
  const NameLookup lookup(own_names, names);
  std::unordered_map<const void*, std::pair<const Group*, const Slot*>> by_parameter;
  for (const Group& group : saved) {
    for (const Slot& slot : group.slots) {
      const std::optional<std::size_t> index = lookup.find(slot.name);
      if (!index) bad_request("the saved optimizer lists \"{}\", which the model lacks", slot.name);
      by_parameter.try_emplace(weights[*index].tensor.unsafeGetTensorImpl(), &group, &slot);
    }
  }
  Groups paired;
  for (const optim::OptimizerParamGroup& own : optimizer.param_groups()) {
    Group& group = paired.emplace_back();
    const Group* source = nullptr;
    for (const at::Tensor& parameter : own.params()) {
      const auto found = by_parameter.extract(parameter.unsafeGetTensorImpl());
      if (!found) {
        const auto named = std::ranges::find_if(
            weights, [&](const NamedTorchTensor& one) { return one.tensor.is_same(parameter); });
        if (parameter.requires_grad())
          bad_request("the saved optimizer does not list \"{}\"",
                      named == weights.end() ? "a parameter outside the model" : named->name);
        group.slots.emplace_back();
        continue;
      }
      const auto [from, slot] = found.mapped();
      if (source != nullptr && from != source)
        bad_request("the saved optimizer has \"{}\" in another group than this optimizer does", slot->name);
      source = from;
      group.settings = from->settings;
      group.slots.push_back(*slot);
    }
  }
  for (const NamedTorchTensor& named : weights) {
    const auto left = by_parameter.find(named.tensor.unsafeGetTensorImpl());
    if (left != by_parameter.end() && !left->second.second->state.is_none())
      bad_request("the checkpoint has optimizer state for \"{}\", which is not being trained", named.name);
  }
  return paired;
}

void require_same_sizes(const Groups& saved, const optim::Optimizer& optimizer) {
  std::vector<std::size_t> saved_sizes;
  std::vector<std::size_t> own_sizes;
  for (const Group& group : saved) saved_sizes.push_back(group.slots.size());
  for (const optim::OptimizerParamGroup& group : optimizer.param_groups())
    own_sizes.push_back(group.params().size());
  if (saved_sizes != own_sizes)
    bad_request("the saved optimizer has groups of {} parameters, but this one has {}", saved_sizes,
                own_sizes);
}

/// Python keeps `{"momentum_buffer": None}` for SGD without momentum.
bool has_content(Value state) {
  return !state.is_none() &&
         std::ranges::any_of(state.dict(), [](const Dict::Entry& entry) { return !entry.value.is_none(); });
}

/// A state dict does not name its optimizer class, but SGD, Adam(W) and RMSprop each have a unique setting.
void require_kind(Value settings, std::string_view kind) {
  for (const auto& [setting, owner] :
       {std::pair("nesterov", "SGD"), std::pair("betas", "Adam"), std::pair("centered", "RMSprop")}) {
    if (!settings.get(setting).is_none() && !kind.starts_with(owner))
      bad_request("the saved optimizer has the setting \"{}\", so its state cannot be loaded into {}",
                  setting, kind);
  }
}

template <typename Fields>
void restore(const Groups& groups, optim::Optimizer& optimizer, const ReadShard& read_shard) {
  std::vector<typename Fields::Options> all_options;
  std::remove_reference_t<decltype(optimizer.state())> states;
  for (std::size_t index = 0; index < groups.size(); ++index) {
    const optim::OptimizerParamGroup& own = optimizer.param_groups()[index];
    auto& options = all_options.emplace_back(dynamic_cast<const Fields::Options&>(own.options()));
    require_kind(groups[index].settings, Fields::kName);
    const SettingsReader settings{groups[index].settings, Fields::kName};
    Fields::settings(options, settings);
    for (std::size_t position = 0; position < own.params().size(); ++position) {
      const Slot& slot = groups[index].slots[position];
      if (!has_content(slot.state)) continue;
      auto state = std::make_unique<typename Fields::State>();
      in_tensor(slot.name.empty() ? fmt::format("parameter {} of group {}", position, index) : slot.name,
                [&] {
                  StateReader reader{slot.state, Fields::kName, own.params()[position], read_shard};
                  Fields::state(*state, options, reader);
                  if (!reader.unread.empty())
                    bad_request("the saved state has {}, which {} does not keep", list_some(reader.unread),
                                Fields::kName);
                  if (reader.is_held) states[own.params()[position].unsafeGetTensorImpl()] = std::move(state);
                });
    }
  }
  for (std::size_t index = 0; index < groups.size(); ++index) {
    optimizer.param_groups()[index].set_options(
        std::make_unique<typename Fields::Options>(all_options[index]));
  }
  optimizer.state() = std::move(states);
}

}  // namespace

void load_optimizer(optim::Optimizer& optimizer, const ::torch::nn::Module& module,
                    const Checkpoint& checkpoint, const ReadShard& read_shard) {
  in_file(checkpoint.origin.name, [&] {
    Groups groups = saved_groups(checkpoint);
    if (!groups.empty() && all_named(groups)) groups = pair_by_name(groups, optimizer, named_weights(module));
    require_same_sizes(groups, optimizer);
    with_fields(optimizer, [&]<typename Fields>(Fields) { restore<Fields>(groups, optimizer, read_shard); });
  });
}

}  // namespace ckpt::torch
