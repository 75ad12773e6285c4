#include "ops/lora_layers.hpp"

#include <array>

#include "architectures/name_rules.hpp"
#include "base/fail.hpp"
#include "ops/peft_names.hpp"

namespace ckpt {
namespace {

struct LoraPart {
  std::string_view ending;
  std::optional<Tensor> LoraLayer::* place;
};

constexpr auto kLoraParts =
    std::to_array<LoraPart>({{".lora_A.weight", &LoraLayer::a},
                             {".lora_B.weight", &LoraLayer::b},
                             {".lora_embedding_A", &LoraLayer::a},
                             {".lora_embedding_B", &LoraLayer::b},
                             {".lora_B.bias", &LoraLayer::bias},
                             {".lora_magnitude_vector", &LoraLayer::magnitudes},
                             {".lora_magnitude_vector.weight", &LoraLayer::magnitudes}});

void add_lora_tensor(std::string name, const Tensor& tensor, LoraAdapter& adapter) {
  if (name.size() > kLongestTensorName)
    unsupported("its name is longer than {} characters", kLongestTensorName);
  for (const auto& [ending, place] : kLoraParts) {
    if (!name.ends_with(ending)) continue;
    if (!is_floating_point(tensor.dtype()) || tensor.numel() == 0)
      corrupt(
          "it is {} {}, which is no factor of a LoRA; an adapter that was saved under ZeRO-3 without "
          "gathering is empty",
          dtype_name(tensor.dtype()), shape_text(tensor.shape()));
    LoraLayer& layer = adapter.layers[name.substr(0, name.size() - ending.size())];
    layer.*place = tensor;
    layer.is_embedding = layer.is_embedding || ending.starts_with(".lora_embedding");
    return;
  }
  if (name.find("lora_") != std::string::npos || name.find(".token_adapter.") != std::string::npos)
    unsupported("it belongs to a kind of LoRA that cannot be merged");
  // PEFT saves a resized module three times: as it was, as it was trained, and under its plain name.
  if (name.find(".original_module.") != std::string::npos) return;
  const std::size_t copy = name.find(".modules_to_save.");
  for (const std::string_view inner : {".modules_to_save.", ".base_layer."}) {
    if (const std::size_t at = name.find(inner); at != std::string::npos) name.replace(at, inner.size(), ".");
  }
  if (copy == std::string::npos || !adapter.replacements.contains(name))
    adapter.replacements.insert_or_assign(name, tensor);
}

}  // namespace

LoraAdapter sort_lora_tensors(const TensorMap& tensors, const LoraConfig& config) {
  LoraAdapter adapter;
  for (const TensorMap::value_type& entry : tensors) {
    const std::string& key = entry.first;
    in_tensor(key, [&] {
      add_lora_tensor(key.substr(key.starts_with(kPeftWrapper) ? kPeftWrapper.size() : 0), entry.second,
                      adapter);
    });
  }
  if (adapter.layers.empty()) corrupt("the adapter holds no LoRA weights");
  for (const auto& [module, layer] : adapter.layers) {
    if (!layer.a || !layer.b || layer.a->shape().size() < 2 || layer.b->shape().size() < 2)
      corrupt("the adapter lacks the matrix A or the matrix B of {}", module);
    for (const auto& [option, is_there] :
         {std::pair("use_dora", layer.magnitudes.has_value()), {"lora_bias", layer.bias.has_value()}}) {
      if (config.has(option) != is_there)
        corrupt("the adapter's config has {} set to {}, which does not fit its tensors for {}", option,
                !is_there, module);
    }
  }
  return adapter;
}

}  // namespace ckpt
