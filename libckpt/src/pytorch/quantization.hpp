// Finds quantized tensors, which casts, averages, tolerances and NaN checks must not treat as plain numbers.
#pragma once

#include <unordered_set>

#include "ckpt/value.hpp"

namespace ckpt {

/// Whether a tensor has a quantizer, or is of a subclass from a package that quantizes.
[[nodiscard]] bool is_quantized_tensor(Value value);

/// The quantized weights and optimizer state of a tree: scaled FP8, GPTQ, AWQ, bitsandbytes, torchao, quanto,
/// compressed-tensors, MXFP4 and torch.ao. They are recognised by their dtypes and their neighbours' names.
class Quantization {
 public:
  explicit Quantization(Value root);

  /// Whether the tensor holds quantized values (codes), or the scales and tables that dequantize them.
  [[nodiscard]] bool covers(const Tensor& tensor) const { return covered_.contains(&tensor.source()); }
  /// Whether each element packs several narrower codes, so that its numeric value, even NaN, means nothing.
  [[nodiscard]] bool is_packed(const Tensor& tensor) const { return packed_.contains(&tensor.source()); }

 private:
  void add_dict(const Dict& entries);
  void add_all(Value value);

  std::unordered_set<const Tensor::Source*> covered_;
  std::unordered_set<const Tensor::Source*> packed_;
};

}  // namespace ckpt
