#include "architectures/model_config.hpp"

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

}  // namespace

bool is_set(Value setting) {
  if (setting.is(Kind::boolean)) return setting.as_bool();
  if (setting.is_sequence()) return !setting.items().empty();
  return setting.mapping() != nullptr ? !setting.dict().empty() : !setting.is_none();
}

ModelConfig::ModelConfig(std::string text, std::string_view file_name) {
  for (const auto& [word, number] : kStandIns) text = replace_all(text, word, number);
  try {
    if (!text.empty()) root_ = parse_json(text, tree_);
    if (!is_empty() && root_.mapping() == nullptr) corrupt("it must hold a JSON object");
  } catch (const Error& error) {
    throw with_context(error, {}, file_name);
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

Value ModelConfig::get(std::string_view key) const {
  for (const Value section : sections()) {
    if (!section.get(key).is_none()) return section.get(key);
  }
  return {};
}

std::string ModelConfig::text_of(std::string_view key) const {
  return get(key).is(Kind::string) ? get(key).text() : "";
}

std::optional<std::int64_t> ModelConfig::size_of(std::string_view key) const {
  const Value size = get(key);
  return size.is(Kind::integer) && size.as_integer() > 0 ? std::optional(size.as_integer()) : std::nullopt;
}

void ModelConfig::set(std::string_view key, Value value) {
  std::vector<Value> holders = sections();
  std::erase_if(holders, [&](Value section) { return !section.dict().contains(key); });
  for (const Value section : holders.empty() ? std::vector{root_} : holders) tree_.set(section, key, value);
}

void ModelConfig::erase(std::string_view key) {
  for (const Value section : sections()) {
    std::vector<Dict::Entry> kept(section.dict().begin(), section.dict().end());
    std::erase_if(kept, [&](const Dict::Entry& entry) { return entry.key.is_string(key); });
    section.dict().assign(kept);
  }
}

const ModelFamily* ModelConfig::family() const {
  return get("auto_map").is_none() ? family_of(text_of("model_type")) : nullptr;
}

std::string ModelConfig::architecture() const {
  const Value classes = get("architectures");
  return classes.is_sequence() && !classes.items().empty() ? classes.at(std::size_t{0}).text() : "";
}

Heads ModelConfig::heads() const {
  const std::int64_t queries = size_of("num_attention_heads").value_or(0);
  return {queries, size_of("num_key_value_heads").value_or(queries),
          size_of("head_dim").value_or(queries == 0 ? 0 : size_of("hidden_size").value_or(0) / queries)};
}

void ModelConfig::set_dtype(DType dtype) {
  // The vision tower and the other parts of a multimodal model each have one too.
  std::vector<Value> parts = {root_};
  for (const auto& [key, value] : root_.dict()) {
    if (key.text().ends_with("_config") && value.mapping() != nullptr) parts.push_back(value);
  }
  for (const Value part : parts) {
    for (const std::string_view key : kDtypeKeys) {
      if (part.dict().contains(key)) tree_.set(part, key, tree_.string(dtype_name(dtype)));
    }
  }
}

void ModelConfig::drop_quantization() {
  for (const std::string_view key : kQuantizationKeys) erase(key);
}

std::string ModelConfig::text() const {
  std::string text = to_json(root_, /*indent=*/true);
  for (const auto& [word, number] : kStandIns) text = replace_all(text, number, word);
  return text;
}

}  // namespace ckpt
