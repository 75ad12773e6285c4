#include "ckpt/summary.hpp"

#include <algorithm>
#include <set>

#include "ckpt/prefix.hpp"
#include "ckpt/walk.hpp"

#include "base/text.hpp"
#include "ops/wrappers.hpp"
#include "pytorch/optimizer_state.hpp"
#include "pytorch/quantization.hpp"
#include "pytorch/quantized_weights.hpp"
#include "pytorch/roles.hpp"
#include "tensor/source.hpp"
#include "tree/paths.hpp"

namespace ckpt {
namespace {

void count(Totals& totals, const Tensor& tensor, bool is_repeat) {
  ++totals.tensors;
  if (is_repeat) return;
  totals.elements += static_cast<std::uint64_t>(tensor.numel());
  if (tensor.has_data()) totals.bytes += tensor.byte_size();
}

Totals totals_of(Value value) {
  const std::vector<NamedTensor> tensors = list_tensors(value);
  const std::vector<std::size_t> twins = first_of_ties(tensors);
  Totals totals;
  for (std::size_t index = 0; index < tensors.size(); ++index)
    count(totals, tensors[index].tensor, twins[index] != index);
  return totals;
}

void add_once(Names& names, std::string name) {
  if (std::ranges::count(names, name) == 0) names.push_back(std::move(name));
}

std::optional<QuantizationSummary> summarize_quantization(Value state_dict) {
  const std::vector<QuantizedWeight> weights = find_quantized_weights(state_dict.dict());
  if (weights.empty()) return std::nullopt;
  Names schemes;
  std::uint64_t parameters = 0;
  std::set<std::string_view> counted_keys;
  for (const QuantizedWeight& weight : weights) {
    add_once(schemes, weight.scheme);
    parameters += weight.parameters.value_or(0) + totals_of(weight.bias).elements;
    counted_keys.insert(weight.key);
    counted_keys.insert(weight.companions.begin(), weight.companions.end());
  }
  const Quantization quantization(state_dict);
  Tree scratch;
  const Value plain = scratch.list();
  for (const auto& [key, value] : state_dict.dict()) {
    if (value.is(Kind::tensor) && !quantization.covers(value.tensor()) &&
        !counted_keys.contains(key.text()) && !is_quantization_setting(key.text(), state_dict.dict()))
      plain.items().push_back(scratch.tensor(value.tensor()));
  }
  QuantizationSummary summary{.scheme = list_some(schemes)};
  if (std::ranges::all_of(weights,
                          [](const QuantizedWeight& weight) { return weight.parameters.has_value(); }))
    summary.parameters = parameters + totals_of(plain).elements;
  return summary;
}

std::uint64_t count_batch_norm_statistics(Value state_dict) {
  Tree scratch;
  const Value statistics = scratch.list();
  for (const auto& [key, value] : state_dict.dict()) {
    if (is_batch_norm_statistic(key.text()) && value.is(Kind::tensor))
      statistics.items().push_back(scratch.tensor(value.tensor()));
  }
  return totals_of(statistics).elements;
}

OptimizerSummary summarize_flat_optimizer(Value optimizer) {
  OptimizerSummary summary{.keyed_by_name = true};
  std::set<std::string_view> parameters;
  for (const auto& [key, value] : optimizer.dict()) {
    const std::string& text = key.text();
    if (!text.starts_with("state.")) continue;
    add_once(summary.state_names, text.substr(text.rfind('.') + 1));
    parameters.insert(name_in_flat_key(text));
  }
  summary.parameters_with_state = parameters.size();
  return summary;
}

OptimizerSummary summarize_optimizer(Value optimizer) {
  if (!is_optimizer_state(optimizer)) return summarize_flat_optimizer(optimizer);
  const Dict& states = optimizer.at("state").dict();
  OptimizerSummary summary{.keyed_by_name = is_keyed_by_name(optimizer),
                           .parameters_with_state = states.size()};
  for (const auto& [parameter, state] : states) {
    if (state.mapping() == nullptr) continue;
    for (std::string& name : keys_of(state)) add_once(summary.state_names, std::move(name));
  }
  for (const Value saved : optimizer.at("param_groups").items()) {
    GroupSummary& group =
        summary.groups.emplace_back(GroupSummary{.parameters = saved.at("params").items().size()});
    for (const auto& [key, value] : saved.dict()) {
      if (!key.is_string("params") && !key.is_string("param_names"))
        group.settings.emplace_back(key_text(key), value);
    }
  }
  return summary;
}

}  // namespace

Summary summarize(Value root) {
  Summary summary;
  std::vector<NamedTensor> tensors;
  if (const Dict* entries = root.mapping()) summary.tensors.reserve(entries->size());
  walk(root, [&](const Visit& at) {
    if (at.value.is(Kind::tensor) || at.value.is(Kind::storage)) {
      tensors.push_back({{}, at.value.tensor()});
      summary.tensors.push_back({at.path, at.value.tensor(), at.value.tensor_object().device});
    }
    return true;
  });
  const std::vector<std::size_t> twins = first_of_ties(tensors);
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    const Tensor& tensor = tensors[index].tensor;
    const bool is_repeat = twins[index] != index;
    if (is_repeat) summary.tensors[index].tied_to = summary.tensors[twins[index]].path;
    count(summary.totals, tensor, is_repeat);
    count(summary.by_dtype[tensor.dtype()], tensor, is_repeat);
  }
  for (const Part& part : find_parts(root)) {
    PartSummary& entry = summary.parts.emplace_back(PartSummary{.part = part});
    Tree scratch;
    const Value content = part.is_state_dict() ? state_dict_of(scratch, part) : part.value;
    entry.totals = content.identity() == root.identity() ? summary.totals : totals_of(content);
    if (part.is_state_dict()) entry.batch_norm_statistics = count_batch_norm_statistics(content);
    if (part.is_state_dict()) entry.wrappers = wrappers_in(content);
    if (part.is_state_dict()) entry.quantization = summarize_quantization(content);
    if (part.role == Role::optimizer) entry.optimizer = summarize_optimizer(part.value);
  }
  return summary;
}

}  // namespace ckpt
