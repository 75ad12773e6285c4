#include "architectures/megatron_model.hpp"

#include <array>

#include "base/bytes.hpp"
#include "base/fail.hpp"

namespace ckpt {
namespace {

constexpr std::string_view kNoSuchFamily =
    "the Llama, Mistral, Qwen and Mixtral models of transformers would compute something else from these "
    "weights";

/// These keep plausible shapes, and change what the weights mean.
constexpr auto kMustBeOff = std::to_array<std::string_view>({
    // Norms and residuals
    "layernorm_zero_centered_gamma",
    "apply_layernorm_1p",
    "apply_residual_connection_post_layernorm",
    "use_mup",
    "enable_mhc_connections",
    "wide_residual_num_streams",
    // Attention
    "rotary_interleaved",
    "mrope_section",
    "window_attn_skip_freq",
    "attention_output_gate",
    "multi_latent_attention",
    "qk_l2_norm",
    "attn_logit_softcapping",
    "softmax_scale",
    "experimental_attention_variant",
    // The MLP
    "squared_relu",
    "quick_geglu",
    "glu_linear_offset",
    "activation_func_clamp_value",
    "activation_func_tanh_clamp_scale",
    "activation_func_tanh_clamp_scale_linear",
    // Other kinds of layers
    "mtp_num_layers",
    "is_hybrid_model",
    "hybrid_layer_pattern",
    "hybrid_override_pattern",
    "heterogeneous_layers_config_path",
});

constexpr auto kMustBeOffWithExperts = std::to_array<std::string_view>(
    {"moe_shared_expert_intermediate_size", "moe_router_group_topk", "moe_router_enable_expert_bias",
     "moe_apply_probs_on_input", "moe_latent_size", "moe_mlp_glu_interleave_size", "moe_shortcut_connection",
     "moe_num_hash_layers", "moe_router_force_load_balancing", "moe_router_force_biased"});

void require_off(const SavedArguments& arguments, std::span<const std::string_view> names) {
  for (const std::string_view name : names) {
    if (arguments.is_on(name)) arguments.refuse(name, kNoSuchFamily);
  }
}

void require_text(const SavedArguments& arguments, std::string_view name, std::string_view text) {
  if (arguments.has(name) && !arguments.get(name).is_string(text)) arguments.refuse(name, kNoSuchFamily);
}

/// Some settings may be a list, with an item for each layer or each loss.
std::vector<Value> items_of(Value setting) {
  if (setting.is_none()) return {};
  return setting.is_sequence() ? setting.items() : std::vector{setting};
}

void require_number(const SavedArguments& arguments, std::string_view name, double number) {
  for (const Value item : items_of(arguments.get(name))) {
    if ((!item.is(Kind::integer) && !item.is(Kind::real)) || item.as_real() != number)
      arguments.refuse(name, kNoSuchFamily);
  }
}

void require_llama_layers(const SavedArguments& arguments) {
  require_off(arguments, kMustBeOff);
  if (arguments.has("swiglu") && !arguments.is_on("swiglu")) arguments.refuse("swiglu", kNoSuchFamily);
  require_text(arguments, "normalization", "RMSNorm");
  if (!arguments.is_on("use_rotary_position_embeddings"))
    require_text(arguments, "position_embedding_type", "rope");
  require_text(arguments, "rope_type", "rope");
  require_text(arguments, "softmax_type", "vanilla");
  require_number(arguments, "rotary_percent", 1);
  require_number(arguments, "rotary_seq_len_interpolation_factor", 1);
  require_number(arguments, "no_rope_freq", 0);
}

void add_experts(const SavedArguments& arguments, TrainedModel& model) {
  require_off(arguments, kMustBeOffWithExperts);
  require_text(arguments, "moe_router_score_function", "softmax");
  require_number(arguments, "moe_router_topk_scaling_factor", 1);
  require_number(arguments, "moe_layer_freq", 1);
  for (const Value balancing : items_of(arguments.get("moe_router_load_balancing_type"))) {
    if (balancing.is_string("sinkhorn")) arguments.refuse("moe_router_load_balancing_type", kNoSuchFamily);
  }
  model.model_type = arguments.is_on("qk_layernorm") ? "qwen3_moe" : "mixtral";
  model.experts = arguments.required_size("num_experts");
  model.experts_per_token = arguments.required_size("moe_router_topk");
  model.normalizes_routing = !arguments.is_on("moe_router_pre_softmax");
}

void add_attention_settings(const SavedArguments& arguments, TrainedModel& model) {
  model.rope_theta = arguments.number_of("rotary_base").value_or(10'000);
  if (arguments.is_on("use_rope_scaling")) {
    const double factor = arguments.number_of("rope_scaling_factor").value_or(8);
    // The versions that have `norm_epsilon` left it to the training script to pass the factor on.
    model.rope_scaling = factor == 8 || !arguments.has("norm_epsilon")
                             ? TrainedModel::RopeScaling{.factor = factor}
                             : TrainedModel::RopeScaling{.doubtful_factor = factor};
  }
  const Value window = arguments.get("window_size");
  if (window.is_none()) return;
  if (!window.is_sequence() || window.items().size() != 2 || window.items()[1].as_integer() > 0)
    arguments.refuse("window_size", kNoSuchFamily);
  // Megatron counts the tokens before the current one.
  if (const std::int64_t before = window.items()[0].as_integer(); before >= 0)
    model.sliding_window = checked_add<std::int64_t>(before, 1);
}

/// The other tokenizers take their size from their files, whatever the argument says.
std::optional<std::int64_t> true_vocabulary(const SavedArguments& arguments) {
  const std::optional<std::int64_t> size = arguments.size_of("vocab_size");
  const Value tokenizer = arguments.get("tokenizer_type");
  if (!size || arguments.is_on("vocab_extra_ids")) return std::nullopt;
  // At first, it had an end-of-document token beyond that size.
  if (tokenizer.is_string("NullTokenizer"))
    return checked_add<std::int64_t>(*size, arguments.has("null_tokenizer_pad_id") ? 0 : 1);
  return tokenizer.is_none() || tokenizer.is_string("TikTokenizer") ? size : std::nullopt;
}

std::string dense_family(const SavedArguments& arguments, const TrainedModel& model) {
  if (arguments.is_on("qk_layernorm")) return "qwen3";
  if (arguments.is_on("add_qkv_bias") && !arguments.is_on("add_bias_linear")) return "qwen2";
  return model.sliding_window ? "mistral" : "llama";
}

}  // namespace

TrainedModel megatron_model(const SavedArguments& arguments, bool is_before_core) {
  require_llama_layers(arguments);
  TrainedModel model{
      .layers = arguments.required_size("num_layers"),
      .hidden_size = arguments.required_size("hidden_size"),
      .vocabulary = true_vocabulary(arguments),
      .padding_multiple = checked_multiply(arguments.size_of("make_vocab_size_divisible_by").value_or(128),
                                           arguments.size_of("tensor_model_parallel_size").value_or(1)),
      .context_length = arguments.size_of("max_position_embeddings"),
      .norm_epsilon =
          arguments.number_of(arguments.has("norm_epsilon") ? "norm_epsilon" : "layernorm_epsilon")};
  const std::int64_t queries = arguments.required_size("num_attention_heads");
  model.heads = {
      queries,
      arguments.is_on("group_query_attention") ? arguments.required_size("num_query_groups") : queries,
      arguments.size_of("kv_channels").value_or(model.hidden_size / queries)};
  if (is_before_core) {
    // That class ignores `rotary_base`. Megatron-DeepSpeed's copy of it takes `rope_theta`.
    model.rope_theta = arguments.number_of("rope_theta").value_or(10'000);
    if (arguments.number_of("rotary_base").value_or(*model.rope_theta) != model.rope_theta)
      model.assumptions.push_back(fmt::format(
          "assumed a rope_theta of {}, since the model class from before Megatron-Core ignores rotary_base",
          *model.rope_theta));
    require_off(arguments,
                std::to_array<std::string_view>({"use_rope_scaling", "window_size", "num_experts"}));
  } else {
    add_attention_settings(arguments, model);
  }
  model.may_be_tied = !arguments.is_on("untie_embeddings_and_output_weights");
  model.model_type = dense_family(arguments, model);
  if (arguments.is_on("num_experts")) add_experts(arguments, model);
  return model;
}

}  // namespace ckpt
