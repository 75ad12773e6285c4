#pragma once

#include <map>
#include <optional>
#include <string>

#include "ckpt/tensor.hpp"

#include "pytorch/names.hpp"

namespace ckpt {

/// A model's weights by their names.
using TensorMap = std::map<std::string, Tensor, std::less<>>;

[[nodiscard]] Names names_of(const TensorMap& weights);

/// The floating-point dtype of most elements, not counting the codes of quantized weights.
[[nodiscard]] std::optional<DType> main_dtype(const TensorMap& weights);

/// The start that most names share, such as "model.". The tensors outside it are the model's heads.
[[nodiscard]] std::string backbone_of(const TensorMap& weights);

[[nodiscard]] TensorMap with_prefix(const TensorMap& weights, const std::string& prefix);

}  // namespace ckpt
