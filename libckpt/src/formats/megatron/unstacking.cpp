#include "formats/megatron/unstacking.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <ranges>
#include <tuple>

#include "architectures/name_rules.hpp"
#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "formats/megatron/saved_state.hpp"
#include "pytorch/roles.hpp"
#include "tensor/views.hpp"

namespace ckpt::megatron {
namespace {

/// The stored keys have Transformer Engine's names for the norms, whichever modules the model had.
constexpr auto kLocalNames = std::to_array<NameRule>({
    {"*.self_attention.linear_qkv.layer_norm_*", {"*.input_layernorm.*"}},
    {"*.mlp.linear_fc1.layer_norm_*", {"*.pre_mlp_layernorm.*"}},
});

/// Outermost first. `%` is the position along the tensor's first axis.
constexpr auto kStacks = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"*decoder.layers.*", "*decoder.layers.%.*"},
    {"*encoder.layers.*", "*encoder.layers.%.*"},
    {"*.experts.experts.*", "*.experts.local_experts.%.*"},
});

constexpr auto kModuleOrder = std::to_array<std::string_view>(
    {"word_embeddings", "position_embeddings", "input_layernorm", "linear_proj", "linear_qkv", "q_layernorm",
     "k_layernorm", "pre_mlp_layernorm", "router", "mlp.", "final_layernorm", "output_layer"});

/// The pattern for the name of each entry in the outermost stack, and its captures. A model whose layers
/// differ has numbered keys instead.
std::optional<std::pair<std::string_view, Names>> stack_in(const std::string& key) {
  for (const auto& [stacked, numbered] : kStacks) {
    std::optional<Names> captures = match_pattern(stacked, key);
    if (captures && captures->back().find_first_not_of("0123456789") == 0)
      return std::pair(numbered, std::move(*captures));
  }
  return std::nullopt;
}

/// Refuses a tensor that would give more than `most` entries.
void unstack_into(std::vector<NamedTensor>& tensors, const std::string& key, const Tensor& tensor,
                  std::int64_t most) {
  const auto stack = stack_in(key);
  if (!stack) {
    tensors.push_back({key, tensor});
    return;
  }
  if (tensor.shape().empty() || tensor.numel() == 0)
    corrupt("its shape, {}, is not that of stacked layers", shape_text(tensor.shape()));
  const std::int64_t count = tensor.shape().front();
  if (count > most) unsupported("it has more than {} layers and experts in all", kMostExperts);
  for (std::int64_t index = 0; index < count; ++index)
    unstack_into(tensors, fill_pattern(stack->first, stack->second, index), row_of(tensor, index),
                 most / count);
}

/// The key of an object ends in its position, as in "linear_fc1._extra_state/shard_3.1_4.2" for expert 1 of
/// layer 3.
std::string extra_state_name(std::string name, std::string_view position) {
  for (position = position.substr(0, position.find('_')); const auto stack = stack_in(name);) {
    const std::size_t dot = std::min(position.find('.'), position.size());
    const std::optional<std::int64_t> index = parse_number<std::int64_t>(position.substr(0, dot));
    if (!index || *index < 0) corrupt("the key of {} does not say to which layer it belongs", name);
    name = fill_pattern(stack->first, stack->second, *index);
    position.remove_prefix(std::min(dot + 1, position.size()));
  }
  return name;
}

/// DCP does not keep the model's order, and optimizers that are keyed by position depend on it.
auto model_position(const std::string& name) {
  const auto number_in = [&](std::string_view pattern) {
    const std::optional<Names> captures = match_pattern(pattern, name);
    return captures ? parse_number<std::int64_t>((*captures)[1]).value_or(-1) : -1;
  };
  const std::int64_t layer = number_in("*layers.#.*");
  const auto* module = std::ranges::find_if(
      kModuleOrder, [&](std::string_view one) { return name.find(one) != std::string::npos; });
  const int section = layer >= 0 ? 1 : (name.find("embedding.") != std::string::npos ? 0 : 2);
  const std::size_t leaf = name.rfind('.') + 1;
  return std::tuple(section, layer, module - kModuleOrder.begin(), number_in("*local_experts.#.*"),
                    name.substr(0, leaf), name.ends_with("_extra_state"),
                    name.find("layer_norm_", leaf) == std::string::npos, name.ends_with("bias"), name);
}

}  // namespace

std::vector<NamedTensor> unstacked(const std::string& key, const Tensor& tensor,
                                   const SavedArguments& arguments) {
  const std::optional<MatchedRule> local =
      has_local_modules(arguments) ? find_rule(kLocalNames, key) : std::nullopt;
  const std::optional<std::int64_t> layers = arguments.size_of("num_layers");
  std::vector<NamedTensor> tensors;
  in_tensor(key, [&] {
    const auto stack = stack_in(key);
    if (stack && stack->first.starts_with("*decoder") && key.starts_with("decoder.") && layers &&
        !arguments.has("decoder_num_layers") && (tensor.shape().empty() || tensor.shape().front() != layers))
      corrupt("its shape, {}, does not have the run's {} layers", shape_text(tensor.shape()), *layers);
    unstack_into(tensors, local ? local->target() : key, tensor, kMostExperts);
  });
  return tensors;
}

Value unstacked_model(Value stored, const SavedArguments& arguments, Tree& tree) {
  constexpr std::string_view kObjectShard = "/shard_";
  constexpr std::size_t kMostEntries = 1'000'000;
  std::map<decltype(model_position({})), std::pair<std::string, Value>> entries;
  const auto add = [&](const std::string& name, Value value) {
    if (entries.size() == kMostEntries) unsupported("the model has more than {} tensors", kMostEntries);
    if (!entries.try_emplace(model_position(name), name, value).second)
      corrupt("two stored keys both hold {}", name);
  };
  for (const auto& [stored_key, value] : stored.dict()) {
    const std::string& key = stored_key.text();
    if (is_training_state_key(key)) continue;
    if (value.is(Kind::tensor)) {
      for (const NamedTensor& part : unstacked(key, value.tensor(), arguments))
        add(part.name, tree.tensor(part.tensor));
    } else if (const std::size_t shard = key.find(kObjectShard); shard == std::string::npos) {
      add(key, value);
    } else if (const Value state = value.at(std::size_t{0});
               !state.is_none() || !has_local_modules(arguments)) {
      add(extra_state_name(key.substr(0, shard), std::string_view(key).substr(shard + kObjectShard.size())),
          state);
    }
  }
  const Value model = tree.ordered_dict();
  for (const auto& [name, value] : entries | std::views::values) tree.set(model, name, value);
  return model;
}

}  // namespace ckpt::megatron
