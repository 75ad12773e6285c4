// Which tensors are not plain numbers? Every cast, mean, tolerance and NaN check asks here.
#pragma once

#include <unordered_set>

#include "ckpt/value.hpp"

namespace ckpt {

/// The quantized weights and optimizer state of a tree: scaled FP8, GPTQ, AWQ, bitsandbytes, torchao, quanto,
/// compressed-tensors, MXFP4 and torch.ao. They are recognised by their dtypes and their neighbours' names.
class Quantization {
 public:
  explicit Quantization(Value root);

  /// Whether the tensor holds codes, or the scales and tables that give codes their meaning.
  [[nodiscard]] bool covers(const Tensor& tensor) const { return covered_.contains(&tensor.source()); }
  /// Whether its elements are only containers for narrower codes, so that not even NaN means anything.
  [[nodiscard]] bool is_packed(const Tensor& tensor) const { return packed_.contains(&tensor.source()); }

 private:
  void add_dict(const Dict& entries);
  void add_all(Value value);

  std::unordered_set<const Tensor::Source*> covered_;
  std::unordered_set<const Tensor::Source*> packed_;
};

}  // namespace ckpt
