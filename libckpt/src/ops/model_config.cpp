#include "ops/model_config.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/fail.hpp"
#include "codecs/json.hpp"
#include "tensor/numbers.hpp"

namespace ckpt {
namespace {

constexpr auto kQuantizationKeys =
    std::to_array<std::string_view>({"quantization_config", "compression_config"});
constexpr auto kDtypeKeys = std::to_array<std::string_view>({"dtype", "torch_dtype"});
// The tensors show which of their formats these have used.
constexpr auto kScalingMethods =
    std::to_array<std::string_view>({"fp8", "fbgemm_fp8", "mxfp4", "mxfp8", "compressed-tensors", "modelopt",
                                     "quark", "w8a8_fp8", "w8a8_int8", "blockwise_int8"});

// Python writes Infinity and NaN, which are not JSON. These numbers stand in for them, and are as valid in a
// string.
constexpr std::array<std::pair<std::string_view, std::string_view>, 2> kStandIns = {
    {{"Infinity", "1.5e+308"}, {"NaN", "1.25e+308"}}};

std::string replace_all(std::string_view text, std::string_view old, std::string_view replacement) {
  std::string result;
  for (std::size_t at = 0; (at = text.find(old)) != std::string_view::npos;
       text.remove_prefix(at + old.size()))
    result.append(text.substr(0, at)).append(replacement);
  return result.append(text);
}

bool is_set(Value setting) {
  return !setting.is_none() && (setting.mapping() == nullptr || !setting.dict().empty());
}

}  // namespace

ModelConfig::ModelConfig(std::string text) {
  for (const auto& [word, number] : kStandIns) text = replace_all(text, word, number);
  try {
    if (!text.empty()) root_ = parse_json(text, tree_);
  } catch (const Error& error) {
    throw with_context(error, {}, kConfigFile);
  }
}

std::vector<Value> ModelConfig::sections() const {
  std::vector<Value> all = {root_, root_.get("text_config")};
  std::erase_if(all, [](Value section) { return section.mapping() == nullptr; });
  return all;
}

Value ModelConfig::quantization() const {
  for (const Value section : sections()) {
    for (const std::string_view key : kQuantizationKeys) {
      if (section.get(key).mapping() != nullptr) return section.get(key);
    }
  }
  return {};
}

std::optional<DType> ModelConfig::dtype() const {
  for (const Value section : sections()) {
    for (const std::string_view key : kDtypeKeys) {
      const std::optional<DType> named =
          section.get(key).is(Kind::string) ? dtype_from_name(section.at(key).text()) : std::nullopt;
      if (named && is_cast_target(*named) && element_size(*named) > 1) return named;
    }
  }
  return std::nullopt;
}

std::vector<BlockSize> ModelConfig::block_sizes() const {
  std::vector<BlockSize> sizes;
  const auto add = [&sizes](Value rows, Value columns) {
    if (rows.is(Kind::integer) && columns.is(Kind::integer) && rows.as_integer() > 0 &&
        columns.as_integer() > 0)
      sizes.push_back({rows.as_integer(), columns.as_integer()});
  };
  const auto add_pair = [&add](Value pair) {
    if (pair.is_sequence() && pair.items().size() == 2) add(pair.items().front(), pair.items().back());
  };
  add_pair(quantization().get("weight_block_size"));
  if (const Dict* groups = quantization().get("config_groups").mapping()) {
    for (const auto& [name, group] : *groups) {
      add_pair(group.get("weights").get("block_structure"));
      add(Value::integer(1), group.get("weights").get("group_size"));
    }
  }
  return sizes;
}

std::string ModelConfig::unsupported_scheme() const {
  const Value method = quantization().get("quant_method");
  if (method.is(Kind::string) && std::ranges::count(kScalingMethods, method.text()) == 0)
    return method.text();
  return is_set(quantization().get("transform_config")) ? "rotations (transform_config)" : "";
}

std::string ModelConfig::dequantized(std::optional<DType> dtype) {
  for (const Value section : sections()) {
    std::vector<Dict::Entry> kept;
    for (auto [key, value] : section.dict()) {
      if (dtype && std::ranges::count(kDtypeKeys, key.text()) > 0) value = tree_.string(dtype_name(*dtype));
      if (std::ranges::count(kQuantizationKeys, key.text()) == 0) kept.push_back({key, value});
    }
    section.dict().assign(kept);
  }
  std::string text = to_json(root_, /*indent=*/true);
  for (const auto& [word, number] : kStandIns) text = replace_all(text, number, word);
  return text;
}

}  // namespace ckpt
