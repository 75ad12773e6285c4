// Rules that carry a tensor from one framework's name and layout to another's.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "architectures/tensor_map.hpp"

namespace ckpt {

/// No model has a longer one, and no pattern matches it.
constexpr std::size_t kLongestTensorName = 1000;
/// In all layers together. A few digits in a config or a shape could otherwise ask for gigabytes of names.
/// Kimi K2 has 61 layers of 384.
constexpr std::int64_t kMostExperts = 100'000;

/// In a pattern, `#` stands for a number and `*` for any text. Returns what each of them matched.
[[nodiscard]] std::optional<Names> match_pattern(std::string_view pattern, std::string_view name);
/// Puts the captures in place of `#` and `*`, in order, and `expert` in place of `%`.
[[nodiscard]] std::string fill_pattern(std::string_view pattern, const Names& captures,
                                       std::int64_t expert = 0);

/// How the tensors that a rule gives lie inside the one that it takes.
enum class Packing : std::uint8_t {
  same,
  dropped,
  transposed,
  /// The rows of each head alternate between the two halves that transformers' rotary embedding turns.
  rotary_pairs,
  /// The gate projection, and then the up projection.
  gate_up,
  /// For each key head: its query heads, the key head, and the value head.
  grouped_qkv,
  grouped_qkv_rotary_pairs,
  /// One for each expert, along a first axis of its own.
  experts,
  experts_gate_up,
};

/// How tensor parallelism cuts the tensor that a rule takes.
enum class Cut : std::uint8_t {
  replica,
  rows,
  /// A bias has no columns, and is a replica.
  columns,
  /// With a gated activation, each rank has its rows of the gate and then its rows of the up projection.
  gate_up,
  /// By rows or by columns, whichever gives the model's width.
  embedding,
};

struct NameRule {
  std::string_view from;
  std::array<std::string_view, 3> to;
  Packing packing = Packing::same;
  Cut cut = Cut::replica;
};

using NameRules = std::span<const NameRule>;

struct MatchedRule {
  const NameRule* rule;
  Names captures;

  [[nodiscard]] std::string target(std::size_t index = 0, std::int64_t expert = 0) const {
    return fill_pattern(rule->to.at(index), captures, expert);
  }
};

/// The first rule that matches.
[[nodiscard]] std::optional<MatchedRule> find_rule(NameRules rules, std::string_view name);

/// What no checkpoint's shapes show about its attention.
struct Heads {
  std::int64_t queries = 0;
  std::int64_t keys = 0;
  std::int64_t size = 0;
};

/// Applies the rules. A tensor that none matches keeps its name. Throws if two would get the same name.
[[nodiscard]] TensorMap translate(const TensorMap& weights, NameRules rules, const Heads& heads = {});

}  // namespace ckpt
