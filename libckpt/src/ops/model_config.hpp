#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ckpt/dequantize.hpp"
#include "ckpt/value.hpp"

namespace ckpt {

constexpr const char* kConfigFile = "config.json";

/// What the config.json of a Hub model says about how its weights are stored.
class ModelConfig {
 public:
  /// Empty text stands for a model without a config.
  explicit ModelConfig(std::string text);

  [[nodiscard]] bool is_quantized() const { return !quantization().is_none(); }
  /// The dtype that the model computes in.
  [[nodiscard]] std::optional<DType> dtype() const;
  /// The sizes of the blocks that share a scale. Groups of layers may differ in that.
  [[nodiscard]] std::vector<BlockSize> block_sizes() const;
  /// The name of the scheme if it is more than codes times scales, and otherwise nothing.
  [[nodiscard]] std::string unsupported_scheme() const;

  /// The config's text for the same model with plain weights, all in `dtype` if that is given.
  [[nodiscard]] std::string dequantized(std::optional<DType> dtype);

 private:
  /// A multimodal model keeps some settings in the config of its text model.
  [[nodiscard]] std::vector<Value> sections() const;
  [[nodiscard]] Value quantization() const;

  Tree tree_;
  Value root_;
};

}  // namespace ckpt
