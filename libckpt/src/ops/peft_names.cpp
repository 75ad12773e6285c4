#include "ops/peft_names.hpp"

#include <algorithm>
#include <array>
#include <ranges>
#include <set>

#include "architectures/name_rules.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "ops/cast.hpp"
#include "tensor/numbers.hpp"

namespace ckpt {
namespace {

/// In the pattern of each, the second capture is the adapter's name.
constexpr auto kTrainedByPeft = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"*.modules_to_save.*.*", "{0}.{2}"},
    {"*.lora_magnitude_vector.*.weight", "{0}.lora_magnitude_vector"},
    {"*.lora_A.*.*", "{0}.lora_A.{2}"},
    {"*.lora_B.*.*", "{0}.lora_B.{2}"},
    {"*.lora_embedding_A.*", "{0}.lora_embedding_A"},
    {"*.lora_embedding_B.*", "{0}.lora_embedding_B"},
    {"*.trainable_tokens_delta.*", "{0}.trainable_tokens_delta"},
});

struct TrainedName {
  std::string in_file;
  std::string adapter;
};

std::optional<TrainedName> trained_name(const std::string& key) {
  for (const auto& [pattern, form] : kTrainedByPeft) {
    if (std::optional<Names> parts = match_pattern(pattern, key)) {
      parts->resize(3);
      return TrainedName{fmt::format(fmt::runtime(form), (*parts)[0], (*parts)[1], (*parts)[2]), (*parts)[1]};
    }
  }
  // Other kinds of adapter have parameters of their own, which only PEFT's default name gives away.
  const std::size_t at = (key + '.').find(".default.");
  if (at == std::string::npos) return std::nullopt;
  return TrainedName{std::string(key).erase(at, std::string_view(".default").size()), "default"};
}

std::string without_peft_wrapper(const std::string& key) {
  return key.starts_with(kPeftWrapper) ? key.substr(kPeftWrapper.size()) : key;
}

std::string name_in_base(const std::string& key) {
  std::string name = without_peft_wrapper(key);
  for (const std::string_view inner : {".base_layer.", ".original_module.", ".token_adapter."}) {
    for (std::size_t at = 0; (at = name.find(inner)) != std::string::npos;)
      name.replace(at, inner.size(), ".");
  }
  return name;
}

bool is_trained_bias(const std::string& key, std::string_view setting) {
  if (setting == "all") return key.ends_with("bias") && key.find(".original_module.") == std::string::npos;
  return setting == "lora_only" && key.ends_with(".base_layer.bias");
}

/// The last names of the modules, which is how people write them, unless one would match other modules too.
std::set<std::string> shortest_targets(const std::set<std::string>& targets, const TensorMap& base) {
  const auto last_name = [](const std::string& module) { return module.substr(module.rfind('.') + 1); };
  std::set<std::string> short_names;
  std::ranges::transform(targets, std::inserter(short_names, short_names.end()), last_name);
  const auto is_matched_too = [&](const std::string& name) {
    const std::string module = name.substr(0, name.rfind('.'));
    return short_names.contains(last_name(module)) && !targets.contains(module);
  };
  return base.empty() || std::ranges::any_of(base | std::views::keys, is_matched_too) ? targets : short_names;
}

}  // namespace

bool has_peft_names(const Names& names) {
  return std::ranges::any_of(names, [](const std::string& name) {
    return name.starts_with(kPeftWrapper) || name.find(".lora_A.") != std::string::npos;
  });
}

PeftParts split_peft_model(const TensorMap& weights, std::string_view bias) {
  PeftParts parts;
  std::set<std::string> adapters;
  for (const auto& [key, tensor] : weights) {
    if (const std::optional<TrainedName> name = trained_name(key)) {
      adapters.insert(name->adapter);
      parts.adapter.emplace(std::string(kPeftWrapper) + without_peft_wrapper(name->in_file), tensor);
      continue;
    }
    parts.base.emplace(name_in_base(key), tensor);
    if (is_trained_bias(key, bias))
      parts.adapter.emplace(std::string(kPeftWrapper) + without_peft_wrapper(key), tensor);
  }
  const bool is_adapter_file = std::ranges::any_of(weights | std::views::keys, [](const std::string& key) {
    return key.ends_with(".lora_A.weight") || key.ends_with(".lora_embedding_A");
  });
  if (adapters.empty() || is_adapter_file) return {.adapter = weights};
  if (adapters.size() > 1)
    ambiguous({{Action::exclude, "to drop the others", fmt::format("*.{}*", *adapters.rbegin())}},
              "the model has several adapters: {}", list_some(Names(adapters.begin(), adapters.end())));
  return parts;
}

std::string adapter_config_from_verl(std::string meta, const TensorMap& weights,
                                     const std::string& base_model) {
  ModelConfig config(std::move(meta), "lora_train_meta.json");
  std::set<std::string> targets;
  std::set<std::string> saved_whole;
  for (const std::string& key : weights | std::views::keys) {
    const std::string name = without_peft_wrapper(key);
    if (const std::size_t end = name.find(".lora_"); end != std::string::npos)
      targets.insert(name.substr(0, end));
    if (const std::size_t end = name.find(".modules_to_save."); end != std::string::npos)
      saved_whole.insert(name.substr(0, end));
  }
  Tree& tree = config.tree();
  const auto list_of = [&tree](const std::set<std::string>& names) {
    const Value list = tree.list();
    for (const std::string& name : names) list.items().push_back(tree.string(name));
    return list;
  };
  config.set("peft_type", tree.string("LORA"));
  config.set("base_model_name_or_path", base_model.empty() ? Value() : tree.string(base_model));
  config.set("target_modules", list_of(shortest_targets(targets, split_peft_model(weights, "none").base)));
  if (!saved_whole.empty()) config.set("modules_to_save", list_of(saved_whole));
  config.set("inference_mode", Value::boolean(true));
  return config.text();
}

void require_frozen(const PeftParts& parts, const TensorMap& pretrained) {
  const auto is_plain = [](const Tensor& one) {
    return is_floating_point(one.dtype()) && element_size(one.dtype()) > 1;
  };
  const auto sample = [](const Tensor& one) {
    return peek(one, one.numel() / 2, std::min<std::int64_t>((one.numel() + 1) / 2, 64));
  };
  Names trained;
  for (const auto& [name, tensor] : parts.base) {
    const auto found = pretrained.find(name);
    const std::string module = std::string(kPeftWrapper) + name.substr(0, name.rfind('.'));
    const std::string leaf = name.substr(std::min(name.rfind('.'), name.size()));
    if (found == pretrained.end() || found->second.shape() != tensor.shape() || !is_plain(tensor) ||
        !is_plain(found->second) || parts.adapter.contains(module + leaf) ||
        parts.adapter.contains(fmt::format("{}.base_layer{}", module, leaf)))
      continue;
    // The run may have loaded the base in a narrower dtype.
    const auto own = sample(tensor);
    const Tensor& original = found->second;
    if (own != sample(original) && own != sample(cast_tensor(original, DType::bfloat16)) &&
        own != sample(cast_tensor(original, DType::float16)))
      trained.push_back(name);
  }
  if (!trained.empty())
    bad_request({{Action::allow_partial, "to write the adapter without them"}},
                "these weights are outside the adapter, but differ from the base model's: {}; merge the "
                "adapter to keep them",
                list_some(trained));
}

}  // namespace ckpt
