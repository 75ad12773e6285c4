#include "architectures/families.hpp"

#include <algorithm>

namespace ckpt {
namespace {

constexpr auto kDecoder = std::to_array<ExpectedTensor>({
    {"model.embed_tokens.weight", "VH"},
    {"model.norm.weight", "H"},
    {"lm_head.weight", "VH"},
    {"model.layers.#.input_layernorm.weight", "H"},
    {"model.layers.#.post_attention_layernorm.weight", "H"},
    {"model.layers.#.self_attn.q_proj.weight", "QH"},
    {"model.layers.#.self_attn.k_proj.weight", "KH"},
    {"model.layers.#.self_attn.v_proj.weight", "KH"},
    {"model.layers.#.self_attn.o_proj.weight", "HQ"},
});

constexpr auto kOptionalBiases = std::to_array<ExpectedTensor>({
    {"model.layers.#.self_attn.q_proj.bias", "Q", "attention_bias"},
    {"model.layers.#.self_attn.k_proj.bias", "K", "attention_bias"},
    {"model.layers.#.self_attn.v_proj.bias", "K", "attention_bias"},
    {"model.layers.#.self_attn.o_proj.bias", "H", "attention_bias"},
    {"model.layers.#.mlp.gate_proj.bias", "I", "mlp_bias"},
    {"model.layers.#.mlp.up_proj.bias", "I", "mlp_bias"},
    {"model.layers.#.mlp.down_proj.bias", "H", "mlp_bias"},
});

constexpr auto kQkvBiases = std::to_array<ExpectedTensor>({
    {"model.layers.#.self_attn.q_proj.bias", "Q"},
    {"model.layers.#.self_attn.k_proj.bias", "K"},
    {"model.layers.#.self_attn.v_proj.bias", "K"},
});

constexpr auto kHeadNorms = std::to_array<ExpectedTensor>({
    {"model.layers.#.self_attn.q_norm.weight", "D"},
    {"model.layers.#.self_attn.k_norm.weight", "D"},
});

constexpr auto kFeedForwardNorms = std::to_array<ExpectedTensor>({
    {"model.layers.#.pre_feedforward_layernorm.weight", "H"},
    {"model.layers.#.post_feedforward_layernorm.weight", "H"},
});

constexpr auto kGatedMlp = std::to_array<ExpectedTensor>({
    {"model.layers.#.mlp.gate_proj.weight", "IH"},
    {"model.layers.#.mlp.up_proj.weight", "IH"},
    {"model.layers.#.mlp.down_proj.weight", "HI"},
});

constexpr auto kMixtralExperts = std::to_array<ExpectedTensor>({
    {"model.layers.#.block_sparse_moe.gate.weight", "EH"},
    {"model.layers.#.block_sparse_moe.experts.%.w1.weight", "IH"},
    {"model.layers.#.block_sparse_moe.experts.%.w3.weight", "IH"},
    {"model.layers.#.block_sparse_moe.experts.%.w2.weight", "HI"},
});

constexpr auto kQwenExperts = std::to_array<ExpectedTensor>({
    {"model.layers.#.mlp.gate.weight", "EH"},
    {"model.layers.#.mlp.experts.%.gate_proj.weight", "MH"},
    {"model.layers.#.mlp.experts.%.up_proj.weight", "MH"},
    {"model.layers.#.mlp.experts.%.down_proj.weight", "HM"},
});

constexpr auto kGpt2 = std::to_array<ExpectedTensor>({
    {"transformer.wte.weight", "VH"},
    {"transformer.wpe.weight", "PH"},
    {"transformer.ln_f.weight", "H"},
    {"transformer.ln_f.bias", "H"},
    {"lm_head.weight", "VH"},
    {"transformer.h.#.ln_1.weight", "H"},
    {"transformer.h.#.ln_1.bias", "H"},
    {"transformer.h.#.attn.c_attn.weight", "HT"},
    {"transformer.h.#.attn.c_attn.bias", "T"},
    {"transformer.h.#.attn.c_proj.weight", "HH"},
    {"transformer.h.#.attn.c_proj.bias", "H"},
    {"transformer.h.#.ln_2.weight", "H"},
    {"transformer.h.#.ln_2.bias", "H"},
    {"transformer.h.#.mlp.c_fc.weight", "HN"},
    {"transformer.h.#.mlp.c_fc.bias", "N"},
    {"transformer.h.#.mlp.c_proj.weight", "NH"},
    {"transformer.h.#.mlp.c_proj.bias", "H"},
});

constexpr auto kMixtralNames = std::to_array<NameRule>({
    {"*mlp.experts.gate_up_proj",
     {"*block_sparse_moe.experts.%.w1.weight", "*block_sparse_moe.experts.%.w3.weight"},
     Packing::experts_gate_up},
    {"*mlp.experts.down_proj", {"*block_sparse_moe.experts.%.w2.weight"}, Packing::experts},
    {"*mlp.experts.#.gate_proj.weight", {"*block_sparse_moe.experts.#.w1.weight"}},
    {"*mlp.experts.#.up_proj.weight", {"*block_sparse_moe.experts.#.w3.weight"}},
    {"*mlp.experts.#.down_proj.weight", {"*block_sparse_moe.experts.#.w2.weight"}},
    {"*mlp.gate.weight", {"*block_sparse_moe.gate.weight"}},
});

constexpr auto kQwenExpertNames = std::to_array<NameRule>({
    {"*mlp.experts.gate_up_proj",
     {"*mlp.experts.%.gate_proj.weight", "*mlp.experts.%.up_proj.weight"},
     Packing::experts_gate_up},
    {"*mlp.experts.down_proj", {"*mlp.experts.%.down_proj.weight"}, Packing::experts},
});

constexpr auto kLlavaNames = std::to_array<NameRule>({
    {"lm_head.*", {"language_model.lm_head.*"}},
    {"model.language_model.*", {"language_model.model.*"}},
    {"model.vision_tower.vision_model.*", {"vision_tower.vision_model.*"}},
    {"model.vision_tower.*", {"vision_tower.vision_model.*"}},
    {"model.multi_modal_projector.*", {"multi_modal_projector.*"}},
    {"model.image_newline", {"image_newline"}},
});

constexpr auto kMistralVisionNames = std::to_array<NameRule>({
    {"lm_head.*", {"language_model.lm_head.*"}},
    {"model.language_model.*", {"language_model.model.*"}},
    {"model.vision_tower.*", {"vision_tower.*"}},
    {"model.multi_modal_projector.*", {"multi_modal_projector.*"}},
});

constexpr auto kQwenVisionNames = std::to_array<NameRule>({
    {"model.visual.*", {"visual.*"}},
    {"model.language_model.*", {"model.*"}},
});

constexpr auto kNeoxNames = std::to_array<NameRule>({
    {"lm_head.weight", {"embed_out.weight"}},
});

constexpr auto kVitNames = std::to_array<NameRule>({
    {"*layers.#.attention.q_proj.*", {"*encoder.layer.#.attention.attention.query.*"}},
    {"*layers.#.attention.k_proj.*", {"*encoder.layer.#.attention.attention.key.*"}},
    {"*layers.#.attention.v_proj.*", {"*encoder.layer.#.attention.attention.value.*"}},
    {"*layers.#.attention.o_proj.*", {"*encoder.layer.#.attention.output.dense.*"}},
    {"*layers.#.mlp.fc1.*", {"*encoder.layer.#.intermediate.dense.*"}},
    {"*layers.#.mlp.fc2.*", {"*encoder.layer.#.output.dense.*"}},
    {"*layers.#.layernorm_before.*", {"*encoder.layer.#.layernorm_before.*"}},
    {"*layers.#.layernorm_after.*", {"*encoder.layer.#.layernorm_after.*"}},
});

constexpr auto kDinoNames = std::to_array<NameRule>({
    {"*attention.q_proj.*", {"*attention.attention.query.*"}},
    {"*attention.k_proj.*", {"*attention.attention.key.*"}},
    {"*attention.v_proj.*", {"*attention.attention.value.*"}},
    {"*attention.o_proj.*", {"*attention.output.dense.*"}},
});

constexpr auto kOutdatedNames = std::to_array<NameRule>({
    {"*LayerNorm.gamma", {"*LayerNorm.weight"}},
    {"*LayerNorm.beta", {"*LayerNorm.bias"}},
    {"*.weight_g", {"*.parametrizations.weight.original0"}},
    {"*.weight_v", {"*.parametrizations.weight.original1"}},
    {"h.#.attn.bias", {}, Packing::dropped},
    {"transformer.h.#.attn.bias", {}, Packing::dropped},
    {"*.masked_bias", {}, Packing::dropped},
    {"*gpt_neox.layers.#.attention.bias", {}, Packing::dropped},
    {"*rotary_emb.inv_freq", {}, Packing::dropped},
    {"*EncDecAttention.relative_attention_bias.weight", {}, Packing::dropped},
    {"*embeddings.position_ids", {}, Packing::dropped},
});

constexpr auto kFamilies = std::to_array<ModelFamily>({
    {.model_type = "llama", .tensors = {kDecoder, kGatedMlp, kOptionalBiases}},
    {.model_type = "mistral", .tensors = {kDecoder, kGatedMlp}},
    {.model_type = "mixtral", .tensors = {kDecoder, kMixtralExperts}, .saved_names = kMixtralNames},
    {.model_type = "qwen2", .tensors = {kDecoder, kGatedMlp, kQkvBiases}},
    {.model_type = "qwen3", .tensors = {kDecoder, kGatedMlp, kHeadNorms, kOptionalBiases}},
    {.model_type = "qwen3_moe",
     .tensors = {kDecoder, kQwenExperts, kHeadNorms, kOptionalBiases},
     .saved_names = kQwenExpertNames},
    {.model_type = "gemma", .tensors = {kDecoder, kGatedMlp, kOptionalBiases}, .is_tied = true},
    {.model_type = "gemma2",
     .tensors = {kDecoder, kGatedMlp, kFeedForwardNorms, kOptionalBiases},
     .is_tied = true},
    {.model_type = "gemma3_text",
     .tensors = {kDecoder, kGatedMlp, kFeedForwardNorms, kHeadNorms},
     .is_tied = true},
    {.model_type = "gpt2",
     .tensors = {kGpt2},
     .backbone = "transformer.",
     .is_tied = true,
     .transposed_weights = "*h.#.*"},
    {.model_type = "t5", .backbone = "", .is_tied = true},
    {.model_type = "bart", .is_tied = true},
    {.model_type = "whisper", .is_tied = true, .head = "proj_out.weight"},
    {.model_type = "biogpt", .backbone = "biogpt.", .is_tied = true, .head = "output_projection.weight"},
    {.model_type = "bert", .backbone = "bert.", .is_tied = true, .pooling = "bert.pooler.dense.weight"},
    {.model_type = "albert", .backbone = "albert.", .is_tied = true, .pooling = "albert.pooler.weight"},
    {.model_type = "deberta", .backbone = "deberta.", .is_tied = true, .pooling = "pooler.dense.weight"},
    {.model_type = "deberta-v2", .backbone = "deberta.", .is_tied = true, .pooling = "pooler.dense.weight"},
    {.model_type = "modernbert", .is_tied = true, .pooling = "head.dense.weight"},
    {.model_type = "roberta", .backbone = "roberta.", .is_tied = true, .pooling = "classifier.dense.weight"},
    {.model_type = "xlm-roberta",
     .backbone = "roberta.",
     .is_tied = true,
     .pooling = "classifier.dense.weight"},
    {.model_type = "distilbert",
     .backbone = "distilbert.",
     .is_tied = true,
     .pooling = "pre_classifier.weight"},
    {.model_type = "gpt_oss", .transposed_weights = "*.experts.*"},
    {.model_type = "gpt_neox", .saved_names = kNeoxNames, .backbone = "gpt_neox."},
    {.model_type = "vit", .saved_names = kVitNames, .backbone = "vit."},
    {.model_type = "deit", .saved_names = kVitNames, .backbone = "deit."},
    {.model_type = "dinov2", .saved_names = kDinoNames, .backbone = "dinov2."},
    {.model_type = "qwen2_moe", .saved_names = kQwenExpertNames},
    {.model_type = "qwen3_next", .saved_names = kQwenExpertNames},
    {.model_type = "olmoe", .saved_names = kQwenExpertNames},
    {.model_type = "deepseek_v2", .saved_names = kQwenExpertNames},
    {.model_type = "deepseek_v3", .saved_names = kQwenExpertNames},
    {.model_type = "glm4_moe", .saved_names = kQwenExpertNames},
    {.model_type = "llava", .saved_names = kLlavaNames},
    {.model_type = "llava_next", .saved_names = kLlavaNames},
    {.model_type = "llava_onevision", .saved_names = kLlavaNames},
    {.model_type = "mistral3", .saved_names = kMistralVisionNames},
    {.model_type = "paligemma", .saved_names = kLlavaNames, .is_tied = true},
    {.model_type = "gemma3", .saved_names = kLlavaNames, .is_tied = true},
    {.model_type = "qwen2_vl", .saved_names = kQwenVisionNames},
    {.model_type = "qwen2_5_vl", .saved_names = kQwenVisionNames},
});

}  // namespace

const ModelFamily* family_of(std::string_view model_type) {
  const auto* found = std::ranges::find(kFamilies, model_type, &ModelFamily::model_type);
  return found == kFamilies.end() ? nullptr : found;
}

NameRules outdated_names() {
  return kOutdatedNames;
}

}  // namespace ckpt
