#pragma once

// Works out, from names, dtypes and shapes, how each weight of a state dict is quantized.

#include <optional>
#include <string>
#include <vector>

#include "ckpt/value.hpp"

#include "pytorch/names.hpp"
#include "tensor/dequantized.hpp"

namespace ckpt {

constexpr std::string_view kUnscaledFp8 = "FP8 without scales";
/// The number of codes that share a scale in the MX formats.
constexpr std::int64_t kMxBlock = 32;

struct QuantizedWeight {
  std::string key;     ///< Where the codes are.
  std::string name;    ///< The key that the weight has in a model that is not quantized.
  std::string scheme;  ///< Such as "FP8 with block scales" or "GPTQ".
  /// How many numbers the codes stand for, if the shapes show that.
  std::optional<std::uint64_t> parameters;
  /// Nullopt for a scheme that is more than codes times scales. The scales have as many dimensions as the
  /// codes.
  std::optional<ScaledCodes> scaled;
  /// The keys of the scales and the zero points.
  Names companions;
  /// Whether the plain weight has the last two dimensions of the codes swapped.
  bool is_transposed = false;
  /// PyTorch packs a linear layer's bias together with its weight.
  Value bias;
};

[[nodiscard]] std::vector<QuantizedWeight> find_quantized_weights(const Dict& entries);

/// For a tensor with a quantizer; nullopt if its codes are narrower than a byte.
[[nodiscard]] std::optional<ScaledCodes> scaled_codes_of(const TensorObject& quantized);

/// Whether the entry of a quantized model says how to quantize activations, or describes the scheme.
[[nodiscard]] bool is_quantization_setting(const std::string& key, const Dict& entries);

}  // namespace ckpt
