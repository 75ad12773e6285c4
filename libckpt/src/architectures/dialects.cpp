#include "architectures/dialects.hpp"

#include <algorithm>

namespace ckpt {
namespace {

constexpr auto kMetaRules = std::to_array<NameRule>({
    {"tok_embeddings.weight", {"model.embed_tokens.weight"}, Packing::same, Cut::embedding},
    {"norm.weight", {"model.norm.weight"}},
    {"output.weight", {"lm_head.weight"}, Packing::same, Cut::rows},
    {"layers.#.attention_norm.weight", {"model.layers.#.input_layernorm.weight"}},
    {"layers.#.ffn_norm.weight", {"model.layers.#.post_attention_layernorm.weight"}},
    {"layers.#.attention.wq.weight",
     {"model.layers.#.self_attn.q_proj.weight"},
     Packing::rotary_pairs,
     Cut::rows},
    {"layers.#.attention.wk.weight",
     {"model.layers.#.self_attn.k_proj.weight"},
     Packing::rotary_pairs,
     Cut::rows},
    {"layers.#.attention.wv.weight", {"model.layers.#.self_attn.v_proj.weight"}, Packing::same, Cut::rows},
    {"layers.#.attention.wo.weight", {"model.layers.#.self_attn.o_proj.weight"}, Packing::same, Cut::columns},
    {"layers.#.feed_forward.w1.weight", {"model.layers.#.mlp.gate_proj.weight"}, Packing::same, Cut::rows},
    {"layers.#.feed_forward.w3.weight", {"model.layers.#.mlp.up_proj.weight"}, Packing::same, Cut::rows},
    {"layers.#.feed_forward.w2.weight", {"model.layers.#.mlp.down_proj.weight"}, Packing::same, Cut::columns},
    {"rope.freqs", {}, Packing::dropped},
    {"freqs_cis", {}, Packing::dropped},
    // torchtitan 0.3
    {"layers.#.attention.qkv_linear.wq.weight",
     {"model.layers.#.self_attn.q_proj.weight"},
     Packing::rotary_pairs,
     Cut::rows},
    {"layers.#.attention.qkv_linear.wk.weight",
     {"model.layers.#.self_attn.k_proj.weight"},
     Packing::rotary_pairs,
     Cut::rows},
    {"layers.#.attention.qkv_linear.wv.weight",
     {"model.layers.#.self_attn.v_proj.weight"},
     Packing::same,
     Cut::rows},
    // torchtitan 0.4
    {"layers.#.attention.qkv_linear.wqkv.weight",
     {"model.layers.#.self_attn.q_proj.weight", "model.layers.#.self_attn.k_proj.weight",
      "model.layers.#.self_attn.v_proj.weight"},
     Packing::grouped_qkv_rotary_pairs,
     Cut::rows},
    {"layers.#.feed_forward.w13.weight",
     {"model.layers.#.mlp.gate_proj.weight", "model.layers.#.mlp.up_proj.weight"},
     Packing::gate_up,
     Cut::columns},
});

constexpr auto kMegatronRules = std::to_array<NameRule>({
    {"*._extra_state", {}, Packing::dropped},
    {"embedding.word_embeddings.weight", {"model.embed_tokens.weight"}, Packing::same, Cut::rows},
    {"decoder.final_layernorm.*", {"model.norm.*"}},
    {"output_layer.weight", {"lm_head.weight"}, Packing::same, Cut::rows},
    // Transformer Engine keeps each norm inside the layer that follows it, so these come first.
    {"decoder.layers.#.self_attention.linear_qkv.layer_norm_*", {"model.layers.#.input_layernorm.*"}},
    {"decoder.layers.#.mlp.linear_fc1.layer_norm_*", {"model.layers.#.post_attention_layernorm.*"}},
    {"decoder.layers.#.input_layernorm.*", {"model.layers.#.input_layernorm.*"}},
    {"decoder.layers.#.pre_mlp_layernorm.*", {"model.layers.#.post_attention_layernorm.*"}},
    {"decoder.layers.#.self_attention.q_layernorm.*", {"model.layers.#.self_attn.q_norm.*"}},
    {"decoder.layers.#.self_attention.k_layernorm.*", {"model.layers.#.self_attn.k_norm.*"}},
    {"decoder.layers.#.self_attention.linear_qkv.*",
     {"model.layers.#.self_attn.q_proj.*", "model.layers.#.self_attn.k_proj.*",
      "model.layers.#.self_attn.v_proj.*"},
     Packing::grouped_qkv,
     Cut::rows},
    {"decoder.layers.#.self_attention.linear_proj.*",
     {"model.layers.#.self_attn.o_proj.*"},
     Packing::same,
     Cut::columns},
    {"decoder.layers.#.mlp.linear_fc1.*",
     {"model.layers.#.mlp.gate_proj.*", "model.layers.#.mlp.up_proj.*"},
     Packing::gate_up,
     Cut::gate_up},
    {"decoder.layers.#.mlp.linear_fc2.*", {"model.layers.#.mlp.down_proj.*"}, Packing::same, Cut::columns},
    {"decoder.layers.#.mlp.router.weight", {"model.layers.#.mlp.gate.weight"}},
    {"decoder.layers.#.mlp.experts.local_experts.#.linear_fc1.*",
     {"model.layers.#.mlp.experts.#.gate_proj.*", "model.layers.#.mlp.experts.#.up_proj.*"},
     Packing::gate_up,
     Cut::gate_up},
    {"decoder.layers.#.mlp.experts.local_experts.#.linear_fc2.*",
     {"model.layers.#.mlp.experts.#.down_proj.*"},
     Packing::same,
     Cut::columns},
    // Transformer Engine's grouped experts
    {"decoder.layers.#.mlp.experts.linear_fc1.weight#",
     {"model.layers.#.mlp.experts.#.gate_proj.weight", "model.layers.#.mlp.experts.#.up_proj.weight"},
     Packing::gate_up,
     Cut::gate_up},
    {"decoder.layers.#.mlp.experts.linear_fc2.weight#",
     {"model.layers.#.mlp.experts.#.down_proj.weight"},
     Packing::same,
     Cut::columns},
    // The model class from before Megatron-Core
    {"language_model.embedding.word_embeddings.weight",
     {"model.embed_tokens.weight"},
     Packing::same,
     Cut::rows},
    {"language_model.encoder.final_norm.*", {"model.norm.*"}},
    {"language_model.output_layer.weight", {"lm_head.weight"}, Packing::same, Cut::rows},
    {"language_model.encoder.layers.#.input_norm.*", {"model.layers.#.input_layernorm.*"}},
    {"language_model.encoder.layers.#.post_attention_norm.*", {"model.layers.#.post_attention_layernorm.*"}},
    {"language_model.encoder.final_layernorm.*", {"model.norm.*"}},
    {"language_model.encoder.layers.#.input_layernorm.*", {"model.layers.#.input_layernorm.*"}},
    {"language_model.encoder.layers.#.post_attention_layernorm.*",
     {"model.layers.#.post_attention_layernorm.*"}},
    {"language_model.encoder.layers.#.self_attention.query_key_value.*",
     {"model.layers.#.self_attn.q_proj.*", "model.layers.#.self_attn.k_proj.*",
      "model.layers.#.self_attn.v_proj.*"},
     Packing::grouped_qkv,
     Cut::rows},
    {"language_model.encoder.layers.#.self_attention.dense.*",
     {"model.layers.#.self_attn.o_proj.*"},
     Packing::same,
     Cut::columns},
    {"language_model.encoder.layers.#.mlp.dense_h_to_4h.*",
     {"model.layers.#.mlp.gate_proj.*", "model.layers.#.mlp.up_proj.*"},
     Packing::gate_up,
     Cut::gate_up},
    {"language_model.encoder.layers.#.mlp.dense_4h_to_h.*",
     {"model.layers.#.mlp.down_proj.*"},
     Packing::same,
     Cut::columns},
});

constexpr auto kMetaTypes = std::to_array<std::string_view>({"llama", "mistral"});
constexpr auto kMegatronTypes =
    std::to_array<std::string_view>({"llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe"});

constexpr Dialect kMeta{"Meta's Llama and torchtitan", kMetaRules, kMetaTypes};
constexpr Dialect kMegatron{"Megatron", kMegatronRules, kMegatronTypes};

}  // namespace

const Dialect& megatron_dialect() {
  return kMegatron;
}

const Dialect& meta_dialect() {
  return kMeta;
}

const Dialect* dialect_of(const Names& names) {
  for (const Dialect* dialect : {&kMeta, &kMegatron}) {
    if (2 * std::ranges::count_if(
                names, [&](const std::string& name) { return find_rule(dialect->rules, name).has_value(); }) >
        std::ssize(names))
      return dialect;
  }
  return nullptr;
}

}  // namespace ckpt
