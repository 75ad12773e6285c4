#include "formats/megatron/stages.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "architectures/dialects.hpp"
#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "formats/megatron/joining.hpp"

namespace ckpt::megatron {
namespace {

using FlatEntries = std::vector<std::pair<std::string, Value>>;

/// The model class from before Megatron-Core nests its state dict.
void flatten_into(FlatEntries& entries, Value dict, const std::string& prefix, std::set<const void*>& seen) {
  if (std::ranges::count(prefix, '.') > 8) corrupt("the model's state dict is nested too deeply");
  // Megatron shares none, and a few shared levels would stand for billions of names.
  if (!dict.dict().empty() && !seen.insert(dict.identity()).second)
    corrupt("the model's state dict holds the same nested dict under several names");
  for (const auto& [key, value] : dict.dict()) {
    const std::string name = prefix + key.text();
    if (value.is(Kind::dict) && !name.ends_with("_extra_state")) {
      flatten_into(entries, value, name + '.', seen);
    } else {
      entries.emplace_back(name, value);
    }
  }
}

/// A name that is cut around the number of its layer or its expert.
struct NumberedName {
  std::string before;
  std::int64_t number = 0;
  std::string after;

  [[nodiscard]] std::string plus(std::int64_t offset) const {
    return before + std::to_string(checked_add(number, offset)) + after;
  }
};

std::optional<NumberedName> number_after(const std::string& name, std::string_view marker) {
  const std::size_t at = name.find(marker);
  if (at == std::string::npos) return std::nullopt;
  const std::size_t start = at + marker.size();
  const std::size_t end = std::min(name.find('.', start), name.size());
  const auto number = parse_number<std::uint32_t>(name.substr(start, end - start));
  if (!number) return std::nullopt;
  return NumberedName{name.substr(0, start), *number, name.substr(end)};
}

std::optional<NumberedName> expert_in(const std::string& name) {
  for (const std::string_view marker :
       {".local_experts.", ".experts.linear_fc1.weight", ".experts.linear_fc1.bias",
        ".experts.linear_fc2.weight", ".experts.linear_fc2.bias"}) {
    if (std::optional<NumberedName> expert = number_after(name, marker)) return expert;
  }
  return std::nullopt;
}

class StageJoiner {
 public:
  StageJoiner(std::span<const Value> ranks, const OpenOptions& options, Checkpoint& out)
      : ranks_(ranks),
        arguments_(ranks.front().get("args")),
        sizes_(arguments_),
        joiner_(megatron_dialect().rules, options, out) {}

  Value join() {
    if (ranks_.front().get("model0").is_none()) add_chunk("model");
    for (int chunk = 0; !ranks_.front().get(fmt::format("model{}", chunk)).is_none(); ++chunk)
      add_chunk(fmt::format("model{}", chunk));
    for (const char* stack : {"decoder.layers.", "language_model.encoder.layers."}) {
      const std::optional<std::int64_t> expected = arguments_.size_of("num_layers");
      if (expected && layers_before_.contains(stack) && layers_before_.at(stack) != expected)
        corrupt("the stages hold {} layers, but the saved arguments have {}", layers_before_.at(stack),
                *expected);
    }
    require_all_experts();
    return joiner_.state_dict();
  }

 private:
  using LayerCounts = std::map<std::string, std::int64_t>;  // by the start of the layers' names

  /// Counting each stage's layers is right for uneven pipelines too.
  void add_chunk(const std::string& key) {
    LayerCounts counts;
    for (std::int64_t index = 0; const Value rank : ranks_) {
      const RankPlace place = place_of(index++, sizes_);
      FlatEntries entries;
      std::set<const void*> seen;
      flatten_into(entries, rank.at(key), "", seen);
      for (const auto& [name, value] : entries) {
        if (value.is_none() && (!name.ends_with("_extra_state") || has_local_modules(arguments_))) continue;
        if (place.stage > 0) require_no_embedding(name);
        joiner_.add(whole_name(name, place, counts), {place.tensor, sizes_.tensor}, value);
      }
      if (place_of(index, sizes_).stage == place.stage) continue;
      for (const auto& [stack, count] : std::exchange(counts, {})) layers_before_[stack] += count;
    }
  }

  /// Only multi-token prediction and an encoder-decoder model have one after the first stage.
  void require_no_embedding(const std::string& name) const {
    if (name.ends_with("embedding.word_embeddings.weight") && !arguments_.is_on("mtp_num_layers") &&
        !arguments_.is_on("decoder_seq_length"))
      corrupt(
          "a later pipeline stage holds the embedding, so the stages' files were swapped or copied over each "
          "other");
  }

  void require_all_experts() const {
    for (const auto& [module, experts] : experts_) {
      if (std::ssize(experts) != arguments_.required_size("num_experts"))
        corrupt("the ranks hold {} experts for {}, but the saved arguments have {}", experts.size(), module,
                arguments_.required_size("num_experts"));
    }
  }

  std::string whole_name(std::string name, const RankPlace& place, LayerCounts& counts) {
    if (name.ends_with(".query_key_value.weight") &&
        SavedArguments(ranks_.front()).number_of("checkpoint_version") < 2)
      unsupported(
          "the checkpoint_version is below 2, and such files have their queries, keys and values in another "
          "order");
    if (const std::optional<NumberedName> layer = number_after(name, "layers.")) {
      counts[layer->before] = std::max(counts[layer->before], layer->number + 1);
      name = layer->plus(layers_before_[layer->before]);
    }
    if (const std::optional<NumberedName> expert = expert_in(name)) {
      const std::int64_t offset = place.expert * (arguments_.required_size("num_experts") / sizes_.expert);
      experts_[expert->before].insert(expert->number + offset);
      return expert->plus(offset);
    }
    if (name.find(".experts.") != std::string::npos && !name.ends_with("_extra_state") &&
        sizes_.expert * sizes_.tensor > 1)
      unsupported(
          "{} holds several experts, and cannot be joined from mp_rank folders; save the run as torch_dist",
          name);
    return tied_original(name).value_or(name);
  }

  /// The last stage keeps a copy of a tied embedding.
  [[nodiscard]] std::optional<std::string> tied_original(const std::string& name) const {
    if (name == "word_embeddings_for_head.weight") return "language_model.embedding.word_embeddings.weight";
    constexpr std::string_view kSetting = "untie_embeddings_and_output_weights";
    const std::optional<Names> model = match_pattern("*output_layer.weight", name);
    if (!model || !arguments_.has(kSetting) || arguments_.is_on(kSetting)) return std::nullopt;
    const std::string embedding = model->front() + "embedding.word_embeddings.weight";
    return joiner_.has(embedding) ? std::optional(embedding) : std::nullopt;
  }

  std::span<const Value> ranks_;
  SavedArguments arguments_;
  ParallelSizes sizes_;
  TensorJoiner joiner_;
  LayerCounts layers_before_;
  std::map<std::string, std::set<std::int64_t>> experts_;  // by the start of their names
};

}  // namespace

RankPlace place_of(std::int64_t index, const ParallelSizes& sizes) {
  return {.tensor = index % sizes.tensor,
          .stage = index / sizes.tensor / sizes.expert,
          .expert = index / sizes.tensor % sizes.expert};
}

Value joined_model(std::span<const Value> ranks, const OpenOptions& options, Checkpoint& out) {
  return StageJoiner(ranks, options, out).join();
}

}  // namespace ckpt::megatron
