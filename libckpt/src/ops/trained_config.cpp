#include "ops/trained_config.hpp"

#include <algorithm>
#include <tuple>

#include "ckpt/walk.hpp"

#include "architectures/dialects.hpp"
#include "architectures/megatron_model.hpp"
#include "architectures/meta_model.hpp"
#include "base/fail.hpp"
#include "codecs/json.hpp"
#include "tensor/views.hpp"

namespace ckpt {
namespace {

constexpr const char* kEmbeddingName = "model.embed_tokens.weight";
constexpr const char* kHeadName = "lm_head.weight";

const char* class_for(const std::string& model_type) {
  for (const auto& [type, name] : {std::pair("mistral", "MistralForCausalLM"),
                                   {"mixtral", "MixtralForCausalLM"},
                                   {"qwen2", "Qwen2ForCausalLM"},
                                   {"qwen3", "Qwen3ForCausalLM"},
                                   {"qwen3_moe", "Qwen3MoeForCausalLM"}}) {
    if (model_type == type) return name;
  }
  return "LlamaForCausalLM";
}

[[noreturn]] void require_base(std::string_view unknown) {
  bad_request({{Action::give_base_model, "with a config that has it"}}, "the saved arguments do not say {}",
              unknown);
}

class ConfigWriter {
 public:
  ConfigWriter(const TrainedModel& trained, HubModel& model)
      : trained_(trained), model_(model), is_derived_(model.config.is_empty()) {}

  void write() {
    is_derived_ ? start_config() : require_same_sizes();
    take_over("hidden_act", config().tree().string("silu"));
    if (trained_.norm_epsilon) take_over("rms_norm_eps", Value::real(*trained_.norm_epsilon));
    for (const std::string& assumption : trained_.assumptions) model_.note(assumption);
    write_rope();
    write_window();
    if (trained_.experts) write_routing();
  }

 private:
  ModelConfig& config() { return model_.config; }

  void start_config() {
    // The default token ids would end a text at whatever token 2 is.
    config() = ModelConfig(fmt::format(
        R"({{"architectures": ["{}"], "model_type": "{}", "bos_token_id": null, "eos_token_id": null}})",
        class_for(trained_.model_type), trained_.model_type));
    const std::int64_t context = trained_.context_length.value_or(trained_.rope_theta > 10'000 ? 8192 : 4096);
    for (const auto& [key, size] : {std::pair("hidden_size", trained_.hidden_size),
                                    {"num_hidden_layers", trained_.layers},
                                    {"num_attention_heads", trained_.heads.queries},
                                    {"num_key_value_heads", trained_.heads.keys},
                                    {"head_dim", trained_.heads.size},
                                    {"max_position_embeddings", context}})
      config().set(key, Value::integer(size));
    if (trained_.experts)
      config().set(trained_.model_type == "mixtral" ? "num_local_experts" : "num_experts",
                   Value::integer(*trained_.experts));
    if (!trained_.norm_epsilon) require_base("which epsilon the norms have");

    model_.notes.push_back(
        {Note::Level::info,
         fmt::format("derived config.json from the saved arguments, and assumed that the model is a {}; the "
                     "config names no start or end token",
                     class_for(trained_.model_type)),
         {{Action::give_base_model, "to take the config from a pretrained model"}}});
    if (!trained_.context_length)
      model_.note(fmt::format("assumed a context length of {}, which was not saved", context));
  }

  /// Two models can have the same shapes, and yet cut them into different heads.
  void require_same_sizes() {
    if (const Value share = config().get("partial_rotary_factor"); !share.is_none() && share.as_real() != 1)
      bad_request("the config has a partial_rotary_factor, but the run rotated all of each head");
    const Heads heads = config().heads();
    for (const auto& [what, own, theirs] :
         {std::tuple("layers", trained_.layers, config().size_of("num_hidden_layers").value_or(0)),
          {"attention heads", trained_.heads.queries, heads.queries},
          {"key heads", trained_.heads.keys, heads.keys}}) {
      if (own != theirs)
        bad_request("the run has {} {} and the config has {}, so the config is that of another model", own,
                    what, theirs);
    }
  }

  void note_change(std::string_view key, Value before, Value now) {
    const auto is_number = [](Value value) { return value.is(Kind::integer) || value.is(Kind::real); };
    const bool is_same =
        is_number(before) && is_number(now) ? before.as_real() == now.as_real() : repr(before) == repr(now);
    if (!is_derived_ && !is_same)
      model_.note(fmt::format("changed {} from {} to {}, as the run's arguments have it", key, repr(before),
                              repr(now)));
  }

  void take_over(std::string_view key, Value value) {
    note_change(key, config().get(key), value);
    config().set(key, value);
  }

  /// transformers 5 keeps it all in `rope_parameters`, and still reads the two keys of its older versions.
  void write_rope() {
    Tree& tree = config().tree();
    const Value parameters = config().get("rope_parameters");
    const Value old_theta = parameters.is_none() ? config().get("rope_theta") : parameters.get("rope_theta");
    const Value old_scaling = parameters.is_none() ? config().get("rope_scaling") : parameters;
    if (!trained_.rope_theta && is_derived_) {
      if (trained_.model_type != "llama") require_base("which base the rotary embedding has");
      model_.note("assumed a rope_theta of 10000, as in Llama 2, since none was saved");
    }
    const Value theta =
        trained_.rope_theta || is_derived_ ? Value::real(trained_.rope_theta.value_or(10'000)) : old_theta;
    const Value scaling = scaling_in_place_of(old_scaling);
    note_change("rope_theta", old_theta, theta);
    note_change("the rope scaling's factor", old_scaling.get("factor"), scaling.get("factor"));
    if (parameters.is_none()) {
      if (!theta.is_none()) config().set("rope_theta", theta);
      config().set("rope_scaling", scaling);
      return;
    }
    const Value renewed = scaling.is_none() ? parse_json(R"({"rope_type": "default"})", tree) : scaling;
    if (!theta.is_none()) tree.set(renewed, "rope_theta", theta);
    config().set("rope_parameters", renewed);
  }

  Value scaling_in_place_of(Value old) {
    if (!trained_.rope_scaling) return trained_.is_complete ? Value() : old;
    const std::optional<double> factor = trained_.rope_scaling->factor;
    if (const std::optional<double> saved = trained_.rope_scaling->doubtful_factor) {
      const double given = old.get("factor").is_none() ? 0 : old.get("factor").as_real();
      if (given != 8 && given != saved)
        bad_request({{Action::give_base_model, "with a config that has the factor which the run used"}},
                    "the run set rope_scaling_factor to {}, but its version of Megatron used 8 unless the "
                    "training script passed that on",
                    *saved);
    }
    if (!factor && !old.get("rope_type").is_string("llama3"))
      require_base("by which factor the rotary embedding was scaled (use_rope_scaling or use_scaled_rope)");
    if (!factor) return old;
    const Value scaling = parse_json(
        R"({"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192})",
        config().tree());
    config().tree().set(scaling, "factor", Value::real(*factor));
    return scaling;
  }

  void write_window() {
    const std::string type = config().text_of("model_type");
    const bool has_windows = type == "mistral" || type == "mixtral";
    if (trained_.sliding_window && !has_windows)
      unsupported(
          "the run has a sliding window (window_size), which a {} model cannot have in all its layers", type);
    if (!trained_.sliding_window && config().is_true("use_sliding_window"))
      bad_request("the config has use_sliding_window, but the run had no window_size");
    if (has_windows && (trained_.sliding_window || trained_.is_complete || is_derived_))
      take_over("sliding_window",
                trained_.sliding_window ? Value::integer(*trained_.sliding_window) : Value());
  }

  void write_routing() {
    take_over("num_experts_per_tok", Value::integer(trained_.experts_per_token));
    if (config().text_of("model_type") == "qwen3_moe") {
      take_over("norm_topk_prob", Value::boolean(trained_.normalizes_routing));
    } else if (!trained_.normalizes_routing) {
      unsupported("the run set moe_router_pre_softmax, and Mixtral would weigh its experts differently");
    }
  }

  const TrainedModel& trained_;
  HubModel& model_;
  bool is_derived_;
};

std::int64_t rows_of(const HubModel& model, const std::string& name) {
  const auto found = model.weights.find(name);
  return found == model.weights.end() || found->second.shape().empty() ? 0 : found->second.shape().front();
}

void cut_padding(const TrainedModel& trained, HubModel& model) {
  const std::int64_t rows = rows_of(model, kEmbeddingName);
  const std::int64_t size =
      std::max(trained.vocabulary.value_or(0), model.config.size_of("vocab_size").value_or(0));
  // More rows than padding explains are new tokens.
  const bool is_padding =
      size > 0 && size < rows && (trained.vocabulary || rows - size < trained.padding_multiple);
  if (is_padding) {
    for (const char* name : {kEmbeddingName, kHeadName}) {
      if (rows_of(model, name) == rows) model.weights.at(name) = sliced(model.weights.at(name), 0, 0, size);
    }
    model.note(fmt::format("cut the vocabulary's padding: kept {} of {} rows, the size that {}", size, rows,
                           size == trained.vocabulary ? "the saved arguments give" : "the config gives"));
  } else if (size == 0 && trained.padding_multiple > 1) {
    model.notes.push_back(
        {Note::Level::warning,
         fmt::format(
             "kept all {} rows of the embedding, since the saved arguments do not say how many are padding",
             rows),
         {{Action::give_base_model, "to cut it"}}});
  }
  if (!model.config.size_of("vocab_size"))
    model.config.set("vocab_size", Value::integer(rows_of(model, kEmbeddingName)));
}

}  // namespace

std::optional<TrainedModel> trained_model(const TensorMap& weights, Value arguments) {
  const Dialect* dialect = dialect_of(names_of(weights));
  if (dialect == &meta_dialect() && !arguments.get("n_heads").is_none()) return meta_model(arguments);
  if (dialect != &megatron_dialect() || arguments.get("num_attention_heads").is_none()) return std::nullopt;
  return megatron_model(SavedArguments(arguments), weights.begin()->first.starts_with("language_model."));
}

void describe_in_config(const TrainedModel& trained, HubModel& model) {
  ConfigWriter(trained, model).write();
}

void fit_to_weights(const TrainedModel& trained, HubModel& model) {
  cut_padding(trained, model);
  ModelConfig& config = model.config;
  if (trained.is_complete || config.get("tie_word_embeddings").is_none())
    config.set("tie_word_embeddings",
               Value::boolean(trained.may_be_tied && !model.weights.contains(kHeadName)));
  for (const auto& [key, name] :
       {std::pair("intermediate_size", "model.layers.0.mlp.up_proj.weight"),
        {"intermediate_size", "model.layers.0.block_sparse_moe.experts.0.w1.weight"},
        {"moe_intermediate_size", "model.layers.0.mlp.experts.0.up_proj.weight"}}) {
    if (rows_of(model, name) > 0 && config.get(key).is_none())
      config.set(key, Value::integer(rows_of(model, name)));
  }
  for (const auto& [key, name] : {std::pair("attention_bias", "model.layers.0.self_attn.o_proj.bias"),
                                  {"mlp_bias", "model.layers.0.mlp.down_proj.bias"}}) {
    if (model.weights.contains(name) && config.text_of("model_type") == "llama")
      config.set(key, Value::boolean(true));
  }
}

}  // namespace ckpt
