#include "pytorch/weight_kinds.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "ckpt/roles.hpp"
#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "pytorch/roles.hpp"

namespace ckpt {
namespace {

constexpr auto kAdapterWords = std::to_array<std::string_view>(
    {"lora", "dora", "ia3_l", "hada_", "lokr_", "oft_", "boft_", "vera_", "prompt_embeddings"});

/// The layer that a key adapts, with its final dot; nullopt if the key is not an adapter's.
std::optional<std::string_view> adapted_layer(std::string_view key) {
  for (std::size_t start = 0; start <= key.size(); start = std::min(key.find('.', start), key.size()) + 1) {
    if (std::ranges::any_of(kAdapterWords,
                            [&](std::string_view word) { return key.substr(start).starts_with(word); }))
      return key.substr(0, start);
  }
  return std::nullopt;
}

bool is_numpy_array(Value value) {
  const Value builder = value.object().callable;
  return builder.is(Kind::global) && builder.global().module.starts_with("numpy.") &&
         builder.global().name != "scalar";
}

}  // namespace

void require_readable_weights(Value state_dict, std::string_view consequence) {
  for (const auto& [key, entry] : state_dict.dict()) {
    if (entry.is(Kind::tensor)) continue;
    walk(entry, [&](const Visit& at) {
      if (is_tensor_like(at.value)) return false;
      if (!at.value.is(Kind::object) || at.value.mapping() != nullptr) return true;
      if (is_numpy_array(at.value) && !key.text().ends_with("_extra_state"))
        unsupported({{Action::make_safe, "to turn the array into a tensor"}},
                    "\"{}\" is a NumPy array, so {}", key.text(), consequence);
      if (!list_tensors(at.value).empty())
        unsupported("\"{}\" keeps its weights inside an object that only PyTorch can read, so {}", key.text(),
                    consequence);
      return false;
    });
  }
}

bool is_adapter(const Names& keys) {
  const Unwrapping bare = Unwrapping::of(keys);
  if (!keys.empty() && std::ranges::all_of(keys, [&](const std::string& key) {
        return bare(key).starts_with("base_model.model.");
      }))
    return true;  // PEFT's own wrapper
  std::set<std::string_view> others;
  std::vector<std::string_view> layers;
  for (const std::string& key : keys) {
    if (const auto layer = adapted_layer(key)) {
      layers.push_back(*layer);
    } else {
      others.insert(key);
    }
  }
  const auto has_base_weight = [&others](std::string_view layer) {
    for (auto base = others.lower_bound(layer); base != others.end() && base->starts_with(layer); ++base) {
      if (base->ends_with("weight")) return true;
    }
    return false;
  };
  return !layers.empty() && layers.size() >= others.size() && std::ranges::none_of(layers, has_base_weight);
}

Names entries_that_loaders_need(const std::map<std::string, std::string>& metadata) {
  Names needed;
  for (const auto& [key, text] : metadata) {
    if (key == "tensor_names" || key == "lora_adapter_metadata" ||
        key.find("quantization") != std::string::npos)
      needed.push_back(key);
  }
  return needed;
}

void require_no_needed_metadata(const std::map<std::string, std::string>& metadata) {
  if (const Names needed = entries_that_loaders_need(metadata); !needed.empty())
    unsupported({{Action::drop_metadata, "to write this format without it"}},
                "the checkpoint's safetensors metadata ({}) says how to read the weights, and this output "
                "format cannot store it; write safetensors instead",
                list_some(needed));
}

}  // namespace ckpt
