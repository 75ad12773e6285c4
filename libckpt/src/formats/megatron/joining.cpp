#include "formats/megatron/joining.hpp"

#include <algorithm>
#include <ranges>

#include <fnmatch.h>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/ranks/agreement.hpp"
#include "tensor/replicas.hpp"
#include "tensor/views.hpp"
#include "tree/paths.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

std::string replicas_differ(const Names& names) {
  return fmt::format("the ranks' copies of {} differ, so the files seem to come from different steps or runs",
                     list_some(names));
}

std::string axes_are_unknown(const Names& names) {
  return fmt::format(
      "the ranks have different values for {}, and neither the files nor a rule say along which axes "
      "such tensors were cut",
      list_some(names));
}

Remedies split_remedy(const std::string& name) {
  return {{Action::give_split, "with the axis, if you know it", escaped_for_glob(name) + "=0"}};
}

void require_alike(const std::vector<Tensor>& pieces) {
  for (const Tensor& piece : pieces) {
    if (piece.dtype() != pieces.front().dtype() || piece.shape() != pieces.front().shape())
      corrupt("one rank has {} {} and another has {} {}, so the files come from different runs",
              dtype_name(pieces.front().dtype()), shape_text(pieces.front().shape()),
              dtype_name(piece.dtype()), shape_text(piece.shape()));
  }
}

Tensor joined_along(const std::vector<Tensor>& pieces, const Split& split) {
  if (pieces.size() == 1 || pieces.front().numel() == 0) return pieces.front();
  std::vector<Tensor> parts;
  for (std::int64_t part = 0; part < split.parts; ++part) {
    for (const Tensor& piece : pieces) parts.push_back(chunk_of(piece, split.axis, part, split.parts));
  }
  return concatenated(parts, split.axis);
}

}  // namespace

void TensorJoiner::add(const std::string& name, Place place, Value value) {
  const auto [entry, is_new] = entries_.try_emplace(name);
  if (is_new) order_.push_back(name);
  // Transformer Engine keeps each rank's FP8 statistics in a tensor of bytes.
  if (name.ends_with("._extra_state")) {
    if (is_new) entry->second.extra_state = out_.tree.copy(value);
  } else if (value.is(Kind::tensor)) {
    entry->second.pieces[place.index].push_back(value.tensor());
    entry->second.count = place.count;
  } else {
    unsupported("the model's {} is not a plain tensor, so its pieces cannot be joined", name);
  }
}

Shape TensorJoiner::piece_shape(const std::string& name) const {
  const auto entry = entries_.find(name);
  return entry == entries_.end() || entry->second.pieces.empty()
             ? Shape()
             : entry->second.pieces.begin()->second.front().shape();
}

Value TensorJoiner::state_dict() {
  const Value weights = out_.tree.ordered_dict();
  for (const std::string& name : order_) {
    const Entry& entry = entries_.at(name);
    out_.tree.set(weights, name,
                  entry.pieces.empty()
                      ? entry.extra_state
                      : out_.tree.tensor(in_tensor(name, [&] { return joined(name, entry); })));
  }
  for (const Split& split : options_.splits) {
    if (!used_globs_.contains(split.glob))
      bad_request("the split for \"{}\" matches no tensor; the model has {}", split.glob, list_some(order_));
  }
  judge_differences();
  out_.provenance->is_joined_by_name = true;
  return weights;
}

Tensor TensorJoiner::joined(const std::string& name, const Entry& entry) {
  if (std::ssize(entry.pieces) != entry.count)
    corrupt("only {} of the {} tensor-parallel ranks have it", entry.pieces.size(), entry.count);
  std::vector<Tensor> pieces;
  for (const std::vector<Tensor>& copies : entry.pieces | std::views::values)
    pieces.push_back(one_of(name, copies, /*has_rule=*/true));
  require_alike(pieces);

  std::optional<Split> split;
  for (const Split& given : options_.splits | std::views::reverse) {
    if (::fnmatch(given.glob.c_str(), name.c_str(), 0) != 0) continue;
    used_globs_.insert(given.glob);
    split = given;
  }
  const std::optional<MatchedRule> matched = find_rule(rules_, name);
  if (!split && matched) split = split_by_rule(name, matched->rule->cut);
  if (split && matched) look_for_duplicate(name, pieces);
  return split ? joined_along(pieces, *split) : one_of(name, pieces, matched.has_value());
}

std::optional<Split> TensorJoiner::split_by_rule(const std::string& name, Cut cut) const {
  const Shape shape = piece_shape(name);
  switch (cut) {
    case Cut::rows: return Split{.axis = 0};
    case Cut::columns: return shape.size() == 1 ? std::nullopt : std::optional(Split{.axis = 1});
    case Cut::gate_up: return Split{.axis = 0, .parts = is_gated(name) ? 2 : 1};
    case Cut::embedding: {
      const Shape width = piece_shape("norm.weight");
      if (width.size() != 1 || shape.size() != 2)
        corrupt("the model has no norm.weight, whose size would show how its embedding was cut");
      return Split{.axis = shape[1] == width[0] ? 0U : 1U};
    }
    default: return std::nullopt;
  }
}

/// The shapes say it for every gated activation, whatever a version calls its setting.
bool TensorJoiner::is_gated(const std::string& name) const {
  for (const auto& [up, down] : {std::pair("*linear_fc1.weight#", "*linear_fc2.weight#"),
                                 {"*linear_fc1.*", "*linear_fc2.weight"},
                                 {"*dense_h_to_4h.*", "*dense_4h_to_h.weight"}}) {
    const std::optional<Names> captures = match_pattern(up, name);
    const Shape outputs = piece_shape(name);
    const Shape inputs = captures ? piece_shape(fill_pattern(down, *captures)) : Shape();
    if (inputs.size() == 2 && !outputs.empty()) return outputs[0] != inputs[1];
  }
  corrupt("the model lacks the layer after it, whose shape would show whether the activation is gated");
}

Tensor TensorJoiner::one_of(const std::string& name, const std::vector<Tensor>& copies, bool has_rule) {
  if (copies.size() == 1) return copies.front();
  require_alike(copies);
  const std::string sample = sample_of(copies.front());
  Names& differing = has_rule ? differing_replicas_ : differing_without_rule_;
  if (std::ranges::any_of(copies, [&](const Tensor& copy) { return sample_of(copy) != sample; }) &&
      (differing.empty() || differing.back() != name))
    differing.push_back(name);
  if (has_rule ? options_.allow_mixed : options_.allow_partial) return copies.front();
  const Remedies use_first = {{Action::allow_mixed, "to use the first rank's copy"}};
  return checked_against_copies(copies, Error(ErrorKind::ambiguous, out_.origin.name,
                                              has_rule ? replicas_differ({name}) : axes_are_unknown({name}),
                                              has_rule ? use_first : split_remedy(name)));
}

/// The first layer's matrices are enough. Embeddings are left out, since their padding may repeat.
void TensorJoiner::look_for_duplicate(const std::string& name, const std::vector<Tensor>& pieces) {
  if (pieces.size() < 2 || pieces.front().shape().size() != 2 || name.find("layers.0.") == std::string::npos)
    return;
  std::set<std::string> samples;
  for (const Tensor& piece : pieces) {
    const std::string sample = sample_of(piece);
    const std::size_t width = element_size(piece.dtype());
    const bool is_constant = sample.size() <= width || sample.starts_with(sample.substr(width));
    if (is_constant || samples.insert(sample).second) continue;
    duplicated_.push_back(name);
    return;
  }
}

void TensorJoiner::judge_differences() {
  if (!duplicated_.empty())
    add_doubt(
        out_, Doubt::Kind::mixed,
        fmt::format("two ranks have the same piece of {}, so one rank's file seems to be a copy of another's",
                    list_some(duplicated_)));
  if (!differing_replicas_.empty()) add_doubt(out_, Doubt::Kind::mixed, replicas_differ(differing_replicas_));
  if (!differing_without_rule_.empty())
    add_doubt(out_, Doubt::Kind::partial,
              axes_are_unknown(differing_without_rule_) + ", so only rank 0's piece would be kept",
              split_remedy(differing_without_rule_.front()));
}

}  // namespace ckpt
