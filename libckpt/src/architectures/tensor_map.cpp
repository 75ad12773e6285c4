#include "architectures/tensor_map.hpp"

#include <algorithm>
#include <ranges>

namespace ckpt {

Names names_of(const TensorMap& weights) {
  const auto names = weights | std::views::keys;
  return {names.begin(), names.end()};
}

std::optional<DType> main_dtype(const TensorMap& weights) {
  std::map<DType, std::int64_t> elements;
  for (const auto& [name, tensor] : weights) {
    if (is_floating_point(tensor.dtype()) && element_size(tensor.dtype()) > 1 &&
        name.find("scale") == std::string::npos)
      elements[tensor.dtype()] += tensor.numel();
  }
  if (elements.empty()) return std::nullopt;
  return std::ranges::max_element(elements, {}, [](const auto& entry) { return entry.second; })->first;
}

std::string backbone_of(const TensorMap& weights) {
  std::map<std::string, std::size_t> counts = {{"", 0}};
  for (const std::string& name : weights | std::views::keys) ++counts[name.substr(0, name.find('.') + 1)];
  return std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
}

TensorMap with_prefix(const TensorMap& weights, const std::string& prefix) {
  TensorMap renamed;
  for (const auto& [name, tensor] : weights) renamed.emplace(prefix + name, tensor);
  return renamed;
}

}  // namespace ckpt
