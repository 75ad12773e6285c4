#include "architectures/expected_shapes.hpp"

#include <algorithm>
#include <ranges>

#include "base/bytes.hpp"
#include "base/fail.hpp"

namespace ckpt {
namespace {

constexpr std::int64_t kUnknownSize = -1;

std::int64_t first_size_of(const ModelConfig& config, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    if (const std::optional<std::int64_t> size = config.size_of(key)) return *size;
  }
  return kUnknownSize;
}

/// What the letters in a family's table stand for.
std::map<char, std::int64_t> sizes_by_letter(const ModelConfig& config) {
  const Heads heads = config.heads();
  const auto product = [](std::int64_t one, std::int64_t other) {
    return one > 0 && other > 0 ? checked_multiply(one, other) : kUnknownSize;
  };
  const std::int64_t hidden = first_size_of(config, {"hidden_size", "n_embd"});
  return {{'V', first_size_of(config, {"vocab_size"})},
          {'H', hidden},
          {'T', product(3, hidden)},
          {'I', first_size_of(config, {"intermediate_size"})},
          {'N', first_size_of(config, {"n_inner"})},
          {'M', first_size_of(config, {"moe_intermediate_size"})},
          {'E', first_size_of(config, {"num_local_experts", "num_experts"})},
          {'P', first_size_of(config, {"n_positions"})},
          {'D', product(1, heads.size)},
          {'Q', product(heads.queries, heads.size)},
          {'K', product(heads.keys, heads.size)}};
}

/// These make some layers differ from the others, or from the table.
bool has_irregular_layers(const ModelConfig& config) {
  return config.is_quantized() || config.size_of("decoder_sparse_step") > 1 ||
         is_set(config.get("mlp_only_layers")) || is_set(config.get("add_cross_attention"));
}

}  // namespace

bool is_language_model(const ModelConfig& config) {
  const std::string name = config.architecture();
  return name.empty() || name.ends_with("ForCausalLM") || name.ends_with("LMHeadModel");
}

bool is_bare_model(const ModelConfig& config) {
  const std::string name = config.architecture();
  return name.ends_with("Model") && !name.ends_with("HeadModel") && !name.ends_with("HeadsModel");
}

ShapeMap expected_shapes(const ModelConfig& config) {
  const ModelFamily* family = config.family();
  const std::int64_t layers = first_size_of(config, {"num_hidden_layers", "n_layer"});
  if (family == nullptr || layers < 0 || has_irregular_layers(config)) return {};
  const std::map<char, std::int64_t> sizes = sizes_by_letter(config);
  constexpr std::int64_t kMostLayers = 5'000;
  if (layers > std::min(kMostLayers, kMostExperts / std::max<std::int64_t>(sizes.at('E'), 1)))
    unsupported("the config has more than {} layers, or more than {} experts in all", kMostLayers,
                kMostExperts);

  ShapeMap expected;
  for (const auto& [name, letters, condition] : family->tensors | std::views::join) {
    const bool is_head = !name.starts_with(family->backbone);
    if ((!condition.empty() && !is_set(config.get(condition))) || (is_head && !is_language_model(config)))
      continue;
    Shape shape;
    for (const char letter : letters) shape.push_back(sizes.at(letter));
    const std::string_view pattern = is_bare_model(config) ? name.substr(family->backbone.size()) : name;
    const auto count = [&](char mark, std::int64_t all) {
      return pattern.find(mark) == std::string_view::npos ? 1 : all;
    };
    if (count('%', sizes.at('E')) < 0) return {};
    for (std::int64_t layer = 0; layer < count('#', layers); ++layer) {
      for (std::int64_t expert = 0; expert < count('%', sizes.at('E')); ++expert)
        expected.emplace(fill_pattern(pattern, {std::to_string(layer)}, expert), shape);
    }
  }
  return expected;
}

}  // namespace ckpt
