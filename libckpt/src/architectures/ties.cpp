#include "architectures/ties.hpp"

#include <algorithm>
#include <array>

namespace ckpt {
namespace {

// These are the ends of names, the most telling one first.
constexpr auto kEmbeddings = std::to_array<std::string_view>(
    {"shared.weight", "decoder.embed_tokens.weight", "embed_tokens.weight", "wte.weight",
     "word_embeddings.weight", "embed_in.weight", "tok_embeddings.weight", "tokens_embed.weight",
     "backbone.embeddings.weight"});
constexpr auto kHeads = std::to_array<std::string_view>(
    {"lm_head.weight", "embed_out.weight", "predictions.decoder.weight", "lm_head.decoder.weight",
     "vocab_projector.weight", "proj_out.weight", "generator_lm_head.weight", "output_projection.weight"});
/// ModernBERT's head. The name is too common to count as the end of a longer one.
constexpr const char* kBareHead = "decoder.weight";

constexpr auto kOtherTies = std::to_array<NameRule>({
    {"*encoder.embed_tokens.weight", {"*shared.weight"}},
    {"*decoder.embed_tokens.weight", {"*shared.weight"}},
    {"*predictions.decoder.bias", {"*predictions.bias"}},
    {"*lm_head.decoder.bias", {"*lm_head.bias"}},
});

std::string first_that_ends_in(const Names& names, std::span<const std::string_view> ends) {
  for (const std::string_view end : ends) {
    const auto found =
        std::ranges::find_if(names, [dotted = '.' + std::string(end)](const std::string& name) {
          return ('.' + name).ends_with(dotted);
        });
    if (found != names.end()) return *found;
  }
  return {};
}

}  // namespace

std::string embedding_among(const Names& names) {
  return first_that_ends_in(names, kEmbeddings);
}

std::string head_among(const Names& names) {
  return first_that_ends_in(names, kHeads);
}

std::vector<Tie> possible_ties(const Names& names) {
  std::vector<Tie> ties;
  Tie head{embedding_among(names), first_that_ends_in(names, kHeads), true};
  if (head.copy.empty() && head.original.ends_with("tok_embeddings.weight") &&
      std::ranges::count(names, kBareHead) > 0)
    head.copy = kBareHead;
  if (!head.original.empty() && !head.copy.empty()) ties.push_back(std::move(head));
  for (const std::string& name : names) {
    if (const std::optional<MatchedRule> matched = find_rule(kOtherTies, name);
        matched && std::ranges::count(names, matched->target()) > 0)
      ties.push_back({matched->target(), name});
  }
  return ties;
}

std::optional<bool> ties_embeddings(const ModelConfig& config) {
  if (const Value said = config.get("tie_word_embeddings"); said.is(Kind::boolean)) return said.as_bool();
  return config.family() != nullptr ? std::optional(config.family()->is_tied) : std::nullopt;
}

}  // namespace ckpt
