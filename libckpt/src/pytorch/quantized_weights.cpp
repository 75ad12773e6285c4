#include "pytorch/quantized_weights.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "pytorch/quantization.hpp"
#include "pytorch/roles.hpp"
#include "pytorch/subclasses.hpp"
#include "tensor/numbers.hpp"
#include "tensor/pieces.hpp"

namespace ckpt {
namespace {

/// A scheme that is recognised by the name of its codes, and of one more entry of the same layer.
struct OtherScheme {
  std::string_view codes;
  std::string_view marker;
  std::string_view name;
  /// The number of codes in a byte, or 0 if that varies.
  std::uint64_t codes_per_byte = 0;
};

constexpr auto kOtherSchemes = std::to_array<OtherScheme>({
    {"qweight", "g_idx", "GPTQ"},
    {"qweight", "qzeros", "AWQ or GPTQ"},
    {"qweight", "qweight", "packed integers"},
    {"weight", "weight.absmax", "bitsandbytes 4-bit", 2},
    {"weight", "SCB", "bitsandbytes int8", 1},
    {"weight", "weight_scale_2", "NVFP4", 2},
    {"weight_packed", "weight_global_scale", "NVFP4", 2},
    {"weight_packed", "weight_shape", "packed integers of compressed-tensors"},
    {"weight", "weight_g_idx", "groups in activation order", 1},
    {"weight", "pre_quant_scale", "SmoothQuant", 1},
    {"weight", "weight_scales", "EETQ", 1},
    {"weight", "biases", "MLX"},
    {"weight", "weight_offset", "integers with weight_offset", 1},
    {"weight", "weight_zp", "integers with weight_zp", 1},
    {"weight", "weight_zero", "integers with weight_zero", 1},
    {"weight", "weight_zeros", "integers with weight_zeros", 1},
    {"weight", "zero_point", "integers with zero_point", 1},
    {"compressed", "bitmask", "sparse compressed-tensors"},
    {"_data", "_data", "quanto"},
    {"_weight_qdata", "_weight_qdata", "torchao"},
    {"W_q", "W_q", "HQQ"},
    {"codes", "codebooks", "AQLM"},
    {"q_weight", "q_groups", "EXL2"},
    {"trellis", "trellis", "EXL3"},
});

constexpr auto kSettingNames = std::to_array<std::string_view>(
    {"input_scale", "input_scale_ub", "input_zero_point", "scale_input", "activation_scale", "qscale_act",
     "output_scale", "output_zero_point", "weight_shape", "scaled_fp8", "comfy_quant"});
// Some models have parameters of these names, with a number for each channel.
constexpr auto kCacheScaleNames =
    std::to_array<std::string_view>({"q_scale", "k_scale", "v_scale", "kv_scale", "prob_scale"});

std::string layer_of(const std::string& key) {
  return key.substr(0, key.rfind('.') + 1);
}

bool is_fp8(DType dtype) {
  return is_floating_point(dtype) && element_size(dtype) == 1 && dtype != DType::float8_e8m0fnu;
}
bool is_power_of_two_scale(DType dtype) {
  return dtype == DType::uint8 || dtype == DType::float8_e8m0fnu;
}

Tensor one_number(double number) {
  std::string bytes;
  append<std::uint64_t>(bytes, std::bit_cast<std::uint64_t>(number));
  return Tensor::from_bytes(DType::float64, {}, bytes);
}

/// A scale for the whole tensor, or for each of its first dimensions, gets a size of 1 in the others.
std::optional<Tensor> with_rank_of(const Shape& codes, const Tensor& scales) {
  Shape shape = scales.numel() == 1 ? Shape() : scales.shape();
  while (shape.size() > codes.size() && shape.back() == 1) shape.pop_back();
  if (shape.size() > codes.size() ||
      (shape.size() < codes.size() && !std::equal(shape.begin(), shape.end(), codes.begin())))
    return std::nullopt;
  shape.resize(codes.size(), 1);
  return reshaped(scales, shape);
}

std::string_view granularity(const ScaledCodes& scaled) {
  if (scaled.scales.numel() == 1) return "tensor";
  const auto is_whole_or_single = [](std::int64_t scales, std::int64_t codes) {
    return scales == 1 || scales == codes;
  };
  return std::ranges::equal(scaled.scales.shape(), scaled.codes.shape(), is_whole_or_single) ? "channel"
                                                                                             : "block";
}

/// The name of a scheme whose codes are FP8 or int8.
std::string scheme_of_bytes(const ScaledCodes& scaled) {
  const Shape& shape = scaled.codes.shape();
  const bool has_fp8 = is_fp8(scaled.codes.dtype());
  const bool has_mx_blocks =
      is_power_of_two_scale(scaled.scales.dtype()) && !shape.empty() &&
      scaled.scales.numel() ==
          element_count(shape) / std::max<std::int64_t>(shape.back(), 1) * divide_up(shape.back(), kMxBlock);
  return has_fp8 && has_mx_blocks
             ? "MXFP8"
             : fmt::format("{} with {} scales", has_fp8 ? "FP8" : "int8", granularity(scaled));
}

class WeightFinder {
 public:
  explicit WeightFinder(const Dict& entries) : entries_(entries) {}

  [[nodiscard]] std::optional<QuantizedWeight> at(const std::string& key, Value value) const {
    if (const std::size_t packed = key.find("_packed_params._packed_"); packed != std::string::npos)
      return from_packed_params(key, key.substr(0, packed), value);
    if (value.is(Kind::object) && is_tensor_like(value) && is_quantized_tensor(value))
      return QuantizedWeight{.key = key, .scheme = subclass_name(value)};
    if (!value.is(Kind::tensor)) return std::nullopt;
    if (!value.tensor_object().quantizer.is_none()) return from_pytorch(key, key, value);
    // bitsandbytes may store its codes in a floating-point dtype.
    const Tensor& codes = value.tensor();
    if (is_floating_point(codes.dtype()) && !is_fp8(codes.dtype()) && !entries_.contains(key + ".absmax"))
      return std::nullopt;
    const std::string name = key.substr(layer_of(key).size());
    for (const OtherScheme& scheme : kOtherSchemes) {
      if (name == scheme.codes && entries_.contains(layer_of(key).append(scheme.marker)) &&
          !is_mxfp4_with_shape(key, codes))
        return QuantizedWeight{
            .key = key, .scheme = std::string(scheme.name), .parameters = count_codes(key, codes, scheme)};
    }
    if (name.find("scale") != std::string::npos || name.ends_with("zero_point") ||
        is_quantization_setting(key, entries_))
      return std::nullopt;
    return name.ends_with("blocks") && codes.dtype() == DType::uint8 ? from_fp4_blocks(key, codes)
                                                                     : from_codes(key, name, codes);
  }

 private:
  [[nodiscard]] const Tensor* tensor_at(const std::string& key) const {
    const Value* value = entries_.find(key);
    return value != nullptr && value->is(Kind::tensor) ? &value->tensor() : nullptr;
  }

  [[nodiscard]] bool is_mxfp4_with_shape(const std::string& key, const Tensor& codes) const {
    const Tensor* scales = tensor_at(layer_of(key) + "weight_scale");
    return key.ends_with("weight_packed") && codes.dtype() == DType::uint8 && scales != nullptr &&
           is_power_of_two_scale(scales->dtype());
  }

  /// GPTQ and AWQ pack their zero points as they pack their codes, which shows the width.
  [[nodiscard]] std::optional<std::uint64_t> count_codes(const std::string& key, const Tensor& codes,
                                                         const OtherScheme& scheme) const {
    if (scheme.codes_per_byte > 0) return codes.byte_size() * scheme.codes_per_byte;
    const Tensor* zeros = tensor_at(layer_of(key) + "qzeros");
    const Tensor* scales = tensor_at(layer_of(key) + "scales");
    if (zeros == nullptr || scales == nullptr || zeros->numel() == 0) return std::nullopt;
    return static_cast<std::uint64_t>(static_cast<double>(codes.numel()) *
                                      static_cast<double>(scales->numel()) /
                                      static_cast<double>(zeros->numel()));
  }

  static QuantizedWeight from_pytorch(const std::string& key, std::string name, Value tensor) {
    return {.key = key,
            .name = std::move(name),
            .scheme = fmt::format("PyTorch {}", dtype_name(tensor.tensor().dtype())),
            .parameters = tensor.tensor().numel(),
            .scaled = scaled_codes_of(tensor.tensor_object())};
  }

  /// A linear layer has (weight, bias) here, and an embedding its weight.
  static std::optional<QuantizedWeight> from_packed_params(const std::string& key, const std::string& layer,
                                                           Value value) {
    const bool is_pair = value.is(Kind::tuple) && value.items().size() == 2;
    const Value codes = is_pair ? value.items().front() : value;
    if (!codes.is(Kind::tensor) || codes.tensor_object().quantizer.is_none()) return std::nullopt;
    QuantizedWeight weight = from_pytorch(key, layer + "weight", codes);
    weight.companions = {layer + "_packed_params.dtype"};
    weight.bias = is_pair ? value.items().back() : Value();
    return weight;
  }

  /// gpt-oss has `up_proj_blocks` of the shape [..., groups, 16], and `up_proj_scales`. On the Hub, whose
  /// names have an underscore there, the plain weights are transposed.
  [[nodiscard]] std::optional<QuantizedWeight> from_fp4_blocks(const std::string& key,
                                                               const Tensor& pairs) const {
    const std::string stem = key.substr(0, key.size() - std::string_view("blocks").size());
    const Tensor* scales = tensor_at(stem + "scales");
    Shape shape = pairs.shape();
    if (scales == nullptr || stem.empty() || shape.size() < 3 || shape.back() != kMxBlock / 2)
      return std::nullopt;
    shape.pop_back();
    if (shape != scales->shape() || !is_power_of_two_scale(scales->dtype())) return std::nullopt;
    shape.back() *= kMxBlock;
    return QuantizedWeight{.key = key,
                           .name = stem.substr(0, stem.size() - 1),
                           .scheme = "MXFP4",
                           .parameters = 2 * pairs.numel(),
                           .scaled = ScaledCodes{unpacked_fp4(pairs, shape), *scales},
                           .companions = {stem + "scales"},
                           .is_transposed = stem.ends_with('_')};
  }

  [[nodiscard]] std::string scale_key(const std::string& weight, DType dtype) const {
    Names keys = {weight + "_scale_inv", weight + "_scale"};
    if (const std::string layer = layer_of(weight); weight == layer + "weight") {
      keys.insert(keys.end(), {layer + "scale_weight", layer + "qscale_weight"});
      // Beside integers, `scale` may as well be that of the layer's output.
      const Tensor* plain = tensor_at(layer + "scale");
      if (plain != nullptr && (is_fp8(dtype) || plain->dtype() == DType::float8_e8m0fnu))
        keys.push_back(layer + "scale");
    }
    std::erase_if(keys, [this](const std::string& key) { return tensor_at(key) == nullptr; });
    return keys.size() == 1 ? keys.front() : "";
  }

  [[nodiscard]] std::optional<QuantizedWeight> from_codes(const std::string& key, const std::string& name,
                                                          const Tensor& codes) const {
    if (element_size(codes.dtype()) != 1 || codes.dtype() == DType::boolean) return std::nullopt;
    QuantizedWeight weight{.key = key,
                           .name = name == "weight_packed" ? layer_of(key) + "weight" : key,
                           .parameters = codes.numel()};
    const std::string scales_key = scale_key(weight.name, codes.dtype());
    if (scales_key.empty())
      return is_fp8(codes.dtype()) ? std::optional(without_scales(std::move(weight), codes)) : std::nullopt;

    const Tensor& scales = *tensor_at(scales_key);
    const bool is_mx =
        is_power_of_two_scale(scales.dtype()) && !codes.shape().empty() && !scales.shape().empty();
    const bool is_fp4 = is_mx && !is_fp8(codes.dtype()) &&
                        divide_up(2 * codes.shape().back(), kMxBlock) == scales.shape().back();
    Shape shape = codes.shape();
    if (is_fp4) {
      shape.back() *= 2;
      weight.parameters = 2 * codes.numel();
    }

    const std::optional<Tensor> ranked = with_rank_of(shape, scales);
    const Tensor* zero_points = tensor_at(weight.name + "_zero_point");
    const bool has_plain_codes =
        is_fp4 || is_fp8(codes.dtype()) || (codes.dtype() == DType::int8 && name != "weight_packed");
    const bool has_plain_scales = ranked && (is_mx || is_floating_point(scales.dtype())) &&
                                  (zero_points == nullptr || (zero_points->numel() == scales.numel() &&
                                                              is_numeric(zero_points->dtype())));
    // ComfyUI rearranges block scales for the GPU, and may rotate integer weights.
    const bool is_rearranged =
        entries_.contains(layer_of(key) + "comfy_quant") && (!is_fp8(codes.dtype()) || scales.numel() > 1);
    if (!has_plain_codes || !has_plain_scales || is_rearranged) {
      weight.scheme = fmt::format("{}{} {} with the scales {} {}", is_rearranged ? "ComfyUI's " : "",
                                  dtype_name(codes.dtype()), shape_text(codes.shape()),
                                  dtype_name(scales.dtype()), shape_text(scales.shape()));
      weight.parameters.reset();
      return weight;
    }

    const ScaledCodes& scaled =
        weight.scaled.emplace(ScaledCodes{is_fp4 ? unpacked_fp4(codes, shape) : codes, *ranked});
    if (zero_points != nullptr) weight.scaled->zero_points = *zero_points;
    weight.companions = {scales_key, weight.name + "_zero_point"};
    weight.scheme = is_fp4 ? "MXFP4" : scheme_of_bytes(scaled);
    return weight;
  }

  /// In a file that ComfyUI has marked as scaled, a missing scale is 1.
  [[nodiscard]] QuantizedWeight without_scales(QuantizedWeight weight, const Tensor& codes) const {
    weight.scheme = kUnscaledFp8;
    bool is_marked = entries_.contains("scaled_fp8");
    for (std::size_t dot = weight.key.find('.'); dot != std::string::npos;
         dot = weight.key.find('.', dot + 1))
      is_marked = is_marked || entries_.contains(weight.key.substr(0, dot + 1) + "scaled_fp8");
    if (is_marked) weight.scaled = {codes, reshaped(one_number(1), Shape(codes.shape().size(), 1))};
    return weight;
  }

  const Dict& entries_;
};

bool may_hold_codes(Value value) {
  return value.is(Kind::tensor)
             ? element_size(value.tensor().dtype()) == 1 ||
                   (!is_floating_point(value.tensor().dtype()) && value.tensor().dtype() != DType::int64)
             : value.is(Kind::tuple) || value.is(Kind::object);
}

}  // namespace

std::vector<QuantizedWeight> find_quantized_weights(const Dict& entries) {
  std::vector<QuantizedWeight> weights;
  if (std::ranges::none_of(entries, may_hold_codes, &Dict::Entry::value)) return weights;
  const WeightFinder finder(entries);
  for (const auto& [key, value] : entries) {
    if (!key.is(Kind::string)) continue;
    if (std::optional<QuantizedWeight> weight = finder.at(key.text(), value))
      weights.push_back(std::move(*weight));
  }
  return weights;
}

std::optional<ScaledCodes> scaled_codes_of(const TensorObject& quantized) {
  const Tensor& codes = quantized.tensor;
  if (!is_numeric(codes.dtype())) return std::nullopt;
  const Value quantizer = quantized.quantizer;
  Shape shape(codes.shape().size(), 1);
  if (quantizer.items().size() > 3) {
    const auto axis = static_cast<std::size_t>(quantizer.at(3).as_integer());
    if (axis >= shape.size()) return std::nullopt;
    shape[axis] = codes.shape()[axis];
  }
  const auto field = [&](std::size_t index) {
    const Value saved = quantizer.at(index);
    const Tensor numbers = saved.is(Kind::tensor) ? saved.tensor() : one_number(saved.as_real());
    if (numbers.numel() != element_count(shape) || !is_numeric(numbers.dtype()) ||
        is_complex(numbers.dtype()))
      corrupt("a quantized tensor of the shape {} has scales or zero points of the shape {}",
              shape_text(codes.shape()), shape_text(numbers.shape()));
    return reshaped(numbers, shape);
  };
  return ScaledCodes{codes, field(1), field(2)};
}

bool is_quantization_setting(const std::string& key, const Dict& entries) {
  const std::string layer = layer_of(key);
  const std::string name = key.substr(layer.size());
  const auto has_codes = [&](const char* weight) {
    const Value* codes = entries.find(layer + weight);
    return codes != nullptr && may_hold_codes(*codes);
  };
  // In a layer that is not quantized, `input_scale` is a parameter like any other.
  if (std::ranges::count(kSettingNames, name) > 0)
    return name == "scaled_fp8" || has_codes("weight") || has_codes("weight_packed");
  const Value* value = entries.find(key);
  if (value == nullptr || !value->is(Kind::tensor) || value->tensor().numel() != 1) return false;
  // PyTorch keeps a scale and a zero point for the output of each quantized layer.
  const std::size_t scale = name.rfind("scale");
  return std::ranges::count(kCacheScaleNames, name) > 0 || name.find("zero_point") != std::string::npos ||
         name.ends_with("_activation_scale") ||
         (scale != std::string::npos &&
          entries.contains(layer +
                           std::string(name).replace(scale, std::string_view("scale").size(), "zero_point")));
}

}  // namespace ckpt
