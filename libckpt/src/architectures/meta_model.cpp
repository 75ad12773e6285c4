#include "architectures/meta_model.hpp"

#include <algorithm>
#include <array>

#include "pytorch/names.hpp"

namespace ckpt {
namespace {

constexpr auto kKnownParams = std::to_array<std::string_view>(
    {"dim", "n_layers", "n_heads", "n_kv_heads", "head_dim", "hidden_dim", "multiple_of",
     "ffn_dim_multiplier", "vocab_size", "norm_eps", "rope_theta", "use_scaled_rope", "rope_scaling_factor",
     "sliding_window", "max_seq_len", "max_batch_size", "max_position_embeddings", "tied_embeddings"});

}  // namespace

Heads meta_heads(const SavedArguments& params) {
  const std::optional<std::int64_t> queries = params.size_of("n_heads");
  if (!queries) return {};
  return {*queries, params.size_of("n_kv_heads").value_or(*queries),
          params.size_of("head_dim").value_or(params.size_of("dim").value_or(0) / *queries)};
}

TrainedModel meta_model(Value params) {
  const SavedArguments saved(params);
  for (const std::string& name : keys_of(params)) {
    if (std::ranges::count(kKnownParams, name) == 0 && saved.is_on(name))
      saved.refuse(name, "it is not known what that means for the Llama and Mistral models of transformers");
  }
  if (saved.has("sliding_window")) std::ignore = saved.required_size("sliding_window");
  std::ignore = saved.required_size("n_heads");
  TrainedModel model{
      .model_type = saved.has("hidden_dim") || saved.has("sliding_window") ? "mistral" : "llama",
      .layers = saved.required_size("n_layers"),
      .hidden_size = saved.required_size("dim"),
      .heads = meta_heads(saved),
      .context_length = saved.size_of(saved.has("max_seq_len") ? "max_seq_len" : "max_position_embeddings"),
      .norm_epsilon = saved.number_of("norm_eps"),
      .rope_theta = saved.number_of("rope_theta"),
      .sliding_window = saved.size_of("sliding_window"),
      .is_complete = false,
      .may_be_tied = saved.is_on("tied_embeddings")};
  // Llama 3.1 and 3.2 have different factors, and the same file.
  if (saved.is_on("use_scaled_rope")) model.rope_scaling = {saved.number_of("rope_scaling_factor")};
  return model;
}

}  // namespace ckpt
