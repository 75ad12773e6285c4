#include "architectures/name_rules.hpp"

#include <algorithm>
#include <functional>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "tensor/views.hpp"

namespace ckpt {
namespace {

bool match_rest(std::string_view pattern, std::string_view name, Names& captures) {
  const std::size_t wildcard = pattern.find_first_of("#*");
  if (wildcard == std::string_view::npos) return pattern == name;
  if (!name.starts_with(pattern.substr(0, wildcard))) return false;
  name.remove_prefix(wildcard);
  const bool is_number = pattern[wildcard] == '#';
  const std::size_t most =
      is_number ? std::min(name.find_first_not_of("0123456789"), name.size()) : name.size();
  const std::size_t position = captures.size();
  captures.emplace_back();
  for (std::size_t length = is_number ? std::max<std::size_t>(most, 1) : 0; length <= most; ++length) {
    if (!match_rest(pattern.substr(wildcard + 1), name.substr(length), captures)) continue;
    captures[position] = name.substr(0, length);
    return true;
  }
  captures.pop_back();
  return false;
}

/// The shape of a weight or a bias with another number of rows.
Shape with_free_rows(const Tensor& tensor) {
  return tensor.shape().size() == 1 ? Shape{-1} : Shape{-1, tensor.shape().back()};
}

void require_heads(const Tensor& tensor, const Heads& heads, std::int64_t count) {
  if (heads.size < 1 || heads.keys < 1 || heads.queries % heads.keys != 0)
    bad_request("its layout depends on the numbers of attention heads, which the config does not give");
  if (tensor.shape().empty() || tensor.shape().front() != checked_multiply(count, heads.size))
    bad_request("its shape, {}, does not fit the config's {} query heads and {} key heads of size {}",
                shape_text(tensor.shape()), heads.queries, heads.keys, heads.size);
}

Tensor with_rotary_halves(const Tensor& tensor, const Heads& heads) {
  const bool has_queries =
      !tensor.shape().empty() && tensor.shape().front() == checked_multiply(heads.queries, heads.size);
  const std::int64_t count = has_queries ? heads.queries : heads.keys;
  require_heads(tensor, heads, count);
  return viewed_as(permuted(viewed_as(tensor, {count, heads.size / 2, 2, -1}), {0, 2, 1, 3}), tensor.shape());
}

std::vector<Tensor> split_qkv(const Tensor& tensor, const Heads& heads) {
  require_heads(tensor, heads, checked_add(heads.queries, checked_multiply<std::int64_t>(2, heads.keys)));
  const std::int64_t group = heads.queries / heads.keys;
  const Tensor grouped = viewed_as(tensor, {heads.keys, group + 2, -1});
  const auto part = [&](std::int64_t first, std::int64_t count) {
    return viewed_as(sliced(grouped, 1, first, count), with_free_rows(tensor));
  };
  return {part(0, group), part(group, 1), part(group + 1, 1)};
}

std::vector<Tensor> unpack(const Tensor& tensor, Packing packing, const Heads& heads) {
  switch (packing) {
    case Packing::dropped: return {};
    case Packing::transposed: return {transposed(tensor)};
    case Packing::rotary_pairs: return {with_rotary_halves(tensor, heads)};
    case Packing::gate_up:
    case Packing::experts_gate_up:
      if (tensor.shape().size() == 3 && tensor.shape().front() == 2)
        return {row_of(tensor, 0), row_of(tensor, 1)};
      return {chunk_of(tensor, 0, 0, 2), chunk_of(tensor, 0, 1, 2)};
    case Packing::grouped_qkv: return split_qkv(tensor, heads);
    case Packing::grouped_qkv_rotary_pairs: {
      const std::vector<Tensor> parts = split_qkv(tensor, heads);
      return {with_rotary_halves(parts[0], heads), with_rotary_halves(parts[1], heads), parts[2]};
    }
    default: return {tensor};
  }
}

void add_translated(const Tensor& tensor, const MatchedRule& matched, const Heads& heads,
                    const std::function<void(const std::string&, const Tensor&)>& add) {
  const Packing packing = matched.rule->packing;
  const bool has_experts = packing == Packing::experts || packing == Packing::experts_gate_up;
  if (has_experts && tensor.shape().size() != 3)
    corrupt("its shape, {}, is not that of fused experts", shape_text(tensor.shape()));
  for (std::int64_t expert = 0; expert < (has_experts ? tensor.shape().front() : 1); ++expert) {
    for (std::size_t index = 0;
         const Tensor& part : unpack(has_experts ? row_of(tensor, expert) : tensor, packing, heads))
      add(matched.target(index++, expert), part);
  }
}

}  // namespace

std::optional<Names> match_pattern(std::string_view pattern, std::string_view name) {
  Names captures;
  return name.size() <= kLongestTensorName && match_rest(pattern, name, captures)
             ? std::optional(std::move(captures))
             : std::nullopt;
}

std::string fill_pattern(std::string_view pattern, const Names& captures, std::int64_t expert) {
  std::string name;
  for (std::size_t next = 0; const char letter : pattern) {
    if (letter == '#' || letter == '*') {
      name += captures.at(next++);
    } else {
      name += letter == '%' ? std::to_string(expert) : std::string(1, letter);
    }
  }
  return name;
}

std::optional<MatchedRule> find_rule(NameRules rules, std::string_view name) {
  for (const NameRule& rule : rules) {
    if (std::optional<Names> captures = match_pattern(rule.from, name))
      return MatchedRule{&rule, std::move(*captures)};
  }
  return std::nullopt;
}

TensorMap translate(const TensorMap& weights, NameRules rules, const Heads& heads) {
  TensorMap translated;
  const auto add = [&](const std::string& name, const Tensor& tensor) {
    constexpr std::int64_t kMostParts = 3;  // of a fused tensor, and of an expert
    if (std::ssize(translated) > kMostParts * (std::ssize(weights) + kMostExperts))
      unsupported("the model has more than {} experts in all", kMostExperts);
    if (!translated.emplace(name, tensor).second)
      ambiguous("it and another tensor would both become \"{}\"", name);
  };
  for (const TensorMap::value_type& weight : weights) {
    const std::optional<MatchedRule> matched = find_rule(rules, weight.first);
    in_tensor(weight.first, [&] {
      matched ? add_translated(weight.second, *matched, heads, add) : add(weight.first, weight.second);
    });
  }
  return translated;
}

}  // namespace ckpt
