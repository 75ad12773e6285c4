#include "pytorch/quantization.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "ckpt/roles.hpp"
#include "ckpt/walk.hpp"

#include "pytorch/globals.hpp"
#include "pytorch/modules.hpp"
#include "pytorch/roles.hpp"
#include "pytorch/subclasses.hpp"

namespace ckpt {
namespace {

// A layer that has an entry whose name starts like one of these is quantized, whatever its dtypes.
constexpr auto kPackedCodeNames =
    std::to_array<std::string_view>({"qweight", "weight_packed", "packed_weight"});
constexpr auto kQuantizationMarkers = std::to_array<std::string_view>(
    {"_weight_qdata", "_weight_scale", "qzeros", "SCB", "qmap1", "absmax1", "_packed_params"});
// bitsandbytes keeps these below the name of a 4-bit weight.
constexpr auto kTablesOfWeight = std::to_array<std::string_view>(
    {".absmax", ".quant_map", ".quant_state", ".nested_absmax", ".nested_quant_map"});
// In a quantized model, these are quantization parameters even in a layer whose weights are not quantized.
constexpr auto kActivationScales =
    std::to_array<std::string_view>({"input_scale", "scale_input", "output_scale", "q_scale", "k_scale",
                                     "v_scale", "kv_scale", "prob_scale", "scaled_fp8"});
constexpr auto kScaleWords = std::to_array<std::string_view>({"scale", "scales", "absmax"});
constexpr auto kQuantizingPackages = std::to_array<std::string_view>(
    {"torchao.", "bitsandbytes.", "optimum.quanto.", "quanto.", "compressed_tensors.", "hqq."});

/// "fc.weight" is the entry "weight" of the layer "fc.".
struct LayerEntry {
  explicit LayerEntry(std::string_view key)
      : layer(key.substr(0, key.rfind('.') + 1)), name(key.substr(layer.size())) {}

  std::string_view layer;
  std::string_view name;
};

bool starts_with_any(std::string_view text, std::span<const std::string_view> starts) {
  return std::ranges::any_of(starts, [text](std::string_view start) { return text.starts_with(start); });
}

/// The key of the weight that a table of bitsandbytes belongs to; empty for other keys.
std::string_view owner_of_table(std::string_view key) {
  for (const std::string_view table : kTablesOfWeight) {
    if (const std::size_t at = key.find(table); at != std::string_view::npos) return key.substr(0, at);
  }
  return {};
}

bool is_float8(DType dtype) {
  return is_floating_point(dtype) && element_size(dtype) == 1;
}

/// Whether the tensor could hold quantized values. Masks, index tables and flags are excluded, since
/// unquantized models have them in the same dtypes.
bool could_be_codes(Value value, std::string_view name) {
  constexpr std::int64_t kFewestFlatCodes = 16;
  if (!value.is(Kind::tensor) || name.ends_with("bias") || name.find("mask") != std::string_view::npos)
    return false;
  const Tensor& tensor = value.tensor();
  if (tensor.dtype() == DType::boolean || is_complex(tensor.dtype())) return false;
  if (element_size(tensor.dtype()) == 1)
    return tensor.shape().size() > 1 || tensor.numel() >= kFewestFlatCodes ||
           (name == "weight" && tensor.numel() > 0);
  return name == "weight" && tensor.shape().size() > 1 &&
         element_size(tensor.dtype()) <= (is_floating_point(tensor.dtype()) ? 2 : 4);
}

/// Whether `scale` belongs to the quantized tensor `codes`. For FP8, any scale in or below the layer does.
/// For integers, it must be called "scale" or be named after the tensor, as "up_proj_scales" is after
/// "up_proj_blocks". For a 16-bit weight, it must be named after the weight.
bool is_scale_of(std::string_view scale, std::string_view codes, DType dtype) {
  if (scale == codes) return false;
  if (is_float8(dtype)) return true;
  const std::string_view stem = codes.substr(0, codes.rfind('_'));
  if (is_floating_point(dtype)) return scale.starts_with("weight_scale") || scale == "scale_weight";
  return scale.starts_with("scale") || scale.starts_with("_scale") || scale.starts_with("absmax") ||
         (!stem.empty() && scale.starts_with(stem));
}

using PossibleCodes = std::vector<std::pair<LayerEntry, DType>>;

std::set<std::string_view> layers_with_scales(const Dict& entries, const PossibleCodes& codes) {
  std::set<std::string_view> scales;
  for (const auto& [key, value] : entries) {
    if (key.is(Kind::string) && value.is(Kind::tensor) && mentions(LayerEntry(key.text()).name, kScaleWords))
      scales.insert(key.text());
  }
  std::set<std::string_view> layers;
  for (const auto& [entry, dtype] : codes) {
    for (auto scale = scales.lower_bound(entry.layer);
         scale != scales.end() && scale->starts_with(entry.layer); ++scale) {
      const std::string_view below = scale->substr(entry.layer.size());
      // Every scale in the model lies below the root, so for a tensor at the root only its siblings count.
      if ((!entry.layer.empty() || below.find('.') == std::string_view::npos) &&
          is_scale_of(below, entry.name, dtype))
        layers.insert({entry.layer, LayerEntry(*scale).layer});
    }
  }
  return layers;
}

std::set<std::string_view> quantized_layers(const Dict& entries) {
  std::set<std::string_view> layers;
  PossibleCodes codes;
  for (const auto& [key, value] : entries) {
    if (!key.is(Kind::string)) continue;
    const LayerEntry entry(key.text());
    const bool is_named_so = (value.is(Kind::tensor) || value.is(Kind::tuple)) &&
                             (starts_with_any(entry.name, kQuantizationMarkers) ||
                              std::ranges::count(kPackedCodeNames, entry.name) > 0);
    if (is_named_so) layers.insert(entry.layer);
    if (entry.layer.ends_with("_packed_params."))
      layers.insert(LayerEntry(entry.layer.substr(0, entry.layer.size() - 1)).layer);
    if (const std::string_view owner = owner_of_table(key.text()); !owner.empty() && entries.contains(owner))
      layers.insert(LayerEntry(owner).layer);
    if (!could_be_codes(value, entry.name)) continue;
    codes.emplace_back(entry, value.tensor().dtype());
    if (entry.name.ends_with("weight") && !is_floating_point(value.tensor().dtype()))
      layers.insert(entry.layer);
  }
  if (!codes.empty()) layers.merge(layers_with_scales(entries, codes));
  return layers;
}

}  // namespace

bool is_quantized_tensor(Value value) {
  if (value.is(Kind::tensor)) {
    const TensorObject& object = value.tensor_object();
    return !object.quantizer.is_none() || !object.attributes.get("quant_state").is_none();
  }
  return !without_training_wrapper(value).is(Kind::tensor) &&
         std::ranges::any_of(refused_globals(value), [](const std::string& name) {
           return starts_with_any(name, kQuantizingPackages);
         });
}

Quantization::Quantization(Value root) {
  walk(root, [this](const Visit& at) {
    if (is_tensor_like(at.value)) {
      if (is_quantized_tensor(at.value)) add_all(at.value);
      return false;
    }
    if (const Dict* entries = at.value.mapping()) add_dict(*entries);
    if (!is_module(at.value)) return true;
    // A module keeps its codes among its parameters, and often its scales among its buffers.
    Dict own;
    for (const Value holder : {at.value.get("_parameters"), at.value.get("_buffers")}) {
      if (holder.mapping() == nullptr) continue;
      for (const auto& [key, value] : holder.dict()) own.set(key, value);
    }
    add_dict(own);
    return true;
  });
}

void Quantization::add_all(Value value) {
  for (const NamedTensor& named : list_tensors(value)) covered_.insert(&named.tensor.source());
  if (value.is(Kind::tensor) && !value.tensor_object().attributes.get("quant_state").is_none())
    packed_.insert(&value.tensor().source());
}

void Quantization::add_dict(const Dict& entries) {
  const std::set<std::string_view> layers = quantized_layers(entries);
  if (layers.empty()) return;
  for (const auto& [key, value] : entries) {
    if (!key.is(Kind::string) || value.mapping() != nullptr) continue;
    const LayerEntry entry(key.text());
    const std::string_view owner = owner_of_table(key.text());
    const Value* codes = owner.empty() ? nullptr : entries.find(owner);
    const bool is_in_layer =
        layers.contains(entry.layer) && !entry.name.ends_with("bias") && entry.name != "step";
    if (is_in_layer || codes != nullptr || std::ranges::count(kActivationScales, entry.name) > 0)
      add_all(value);
    if (is_in_layer &&
        (std::ranges::count(kPackedCodeNames, entry.name) > 0 || entry.name.ends_with("_blocks")))
      codes = &value;
    if (codes != nullptr && codes->is(Kind::tensor)) packed_.insert(&codes->tensor().source());
  }
}

}  // namespace ckpt
