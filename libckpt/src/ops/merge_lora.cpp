#include "ops/merge_lora.hpp"

#include <algorithm>
#include <array>
#include <ranges>

#include "architectures/expected_shapes.hpp"
#include "architectures/ties.hpp"
#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "ops/adapter_head.hpp"
#include "ops/lora_layers.hpp"
#include "tensor/low_rank.hpp"
#include "tensor/views.hpp"

namespace ckpt {
namespace {

constexpr std::string_view kInnerWrapper = ".base_layer";

std::int64_t columns_of(const Tensor& matrix) {
  return matrix.numel() / matrix.shape().front();
}

class LoraMerger {
 public:
  LoraMerger(HubModel& model, const LoraConfig& config, const MergeOptions& options, LoraAdapter adapter)
      : model_(model),
        config_(config),
        options_(options),
        adapter_(std::move(adapter)),
        family_(model.config.family()) {}

  MergeReport run() {
    align_names();
    TensorMap replacements;
    for (const auto& [name, tensor] : adapter_.replacements)
      replacements.emplace(inner_prefix_ + name, tensor);
    if (family_ != nullptr) replacements = translate(replacements, family_->saved_names);
    MergeReport report{adapter_.layers.size(), names_of(replacements)};
    separate_tied_head(replacements);
    apply_replacements(model_, replacements, config_);
    require_separable_embedding(replacements);
    require_all_layers();

    for (const auto& entry : adapter_.layers) {
      try {
        merge_layer(entry.first, entry.second);
      } catch (const Error& error) {
        throw with_context(error, {}, "layer " + entry.first);
      }
    }
    return report;
  }

 private:
  [[nodiscard]] std::string translated(const std::string& name) const {
    const std::optional<MatchedRule> rule =
        family_ != nullptr ? find_rule(family_->saved_names, name) : std::nullopt;
    return rule && !model_.weights.contains(name) ? rule->target() : name;
  }

  /// The name under which the model has a weight, or nothing.
  [[nodiscard]] std::string saved_name(const std::string& live_name) const {
    const std::string name = translated(inner_prefix_ + live_name);
    return model_.weights.contains(name) ? name : "";
  }

  /// Whether the model predicts tokens with a single matrix. BERT and its like have more layers there.
  [[nodiscard]] bool has_plain_head() const {
    if (family_ != nullptr && find_rule(family_->saved_names, family_->head))
      return !is_bare_model(model_.config);
    const std::string backbone = backbone_of(model_.weights);
    return is_language_model(model_.config) &&
           std::ranges::all_of(model_.weights | std::views::keys, [&](const std::string& name) {
             return name.starts_with(backbone) || name == "lm_head.bias";
           });
  }

  /// An embedding that changes by itself must not take a tied head with it, so the result has to have both.
  void require_separable_embedding(const TensorMap& replacements) const {
    Names changed;
    for (const auto& [module, layer] : adapter_.layers) {
      if (layer.is_embedding) changed.push_back(saved_name(module + ".weight"));
    }
    const Names names = names_of(model_.weights);
    if (const std::string embedding = embedding_among(names);
        replacements.contains(embedding) && is_saved_whole(embedding, config_))
      changed.push_back(embedding);
    const std::string kind = model_.config.architecture();
    const bool predicts_tokens =
        std::ranges::any_of(std::array{"LM", "LMHeadModel", "Generation", "PreTraining", "MTModel"},
                            [&](const char* end) { return kind.ends_with(end); });
    if (!predicts_tokens || ties_embeddings(model_.config) == false || config_.has("ensure_weight_tying"))
      return;
    for (const std::string& name : changed) {
      const Shape shape = name.empty() ? Shape() : model_.weights.at(name).shape();
      if (shape.empty() || shape.front() != model_.config.size_of("vocab_size")) continue;
      if (name.ends_with("shared.weight") ||
          (head_among(names).empty() && !model_.config.is_true("is_encoder_decoder")))
        unsupported(
            "the adapter changes {} but not the layers that are tied to it, and they cannot be untied in a "
            "{}; keep using the adapter unmerged",
            name, kind);
    }
  }

  /// An adapter of a shallower model would otherwise fit, if the widths are the same.
  void require_all_layers() const {
    if (!config_.settings().get("layers_to_transform").is_none() || config_.has("exclude_modules")) return;
    for (const std::string& module : adapter_.layers | std::views::keys) {
      const std::optional<Names> parts = match_pattern("*.#.*", module);
      if (!parts) continue;
      const std::string next = fmt::format(
          "{}.{}.{}", parts->at(0), parse_number<std::uint32_t>(parts->at(1)).value_or(0) + 1, parts->at(2));
      const bool is_targeted =
          std::ranges::any_of(config_.names_in("target_modules"),
                              [&](const std::string& target) { return next.ends_with('.' + target); });
      if (is_targeted && !adapter_.layers.contains(next) && !saved_name(next + ".weight").empty() &&
          !is_saved_whole(next + '.', config_))
        bad_request(
            "the adapter's config targets {}, but the adapter has no weights for it, so it was trained on a "
            "model with fewer layers",
            next);
    }
  }

  /// The base may have been saved without a head and the adapter trained with one, or the other way round.
  void align_names() {
    const auto has_targets = [this] {
      return std::ranges::any_of(adapter_.layers | std::views::keys, [this](const std::string& module) {
        return !saved_name(module + ".weight").empty();
      });
    };
    if (has_targets()) return;
    inner_prefix_ = backbone_of(model_.weights);
    if (has_targets()) return;
    inner_prefix_.clear();
    const std::string& first = adapter_.layers.begin()->first;
    const TensorMap bare =
        std::exchange(model_.weights, with_prefix(model_.weights, first.substr(0, first.find('.') + 1)));
    if (!has_targets()) model_.weights = bare;
  }

  /// A tied head is absent from the base's files, and needs a tensor of its own before either end changes.
  void separate_tied_head(TensorMap& replacements) {
    Names names = names_of(model_.weights);
    std::ranges::copy(replacements | std::views::keys, std::back_inserter(names));
    std::ranges::copy(expected_shapes(model_.config) | std::views::keys, std::back_inserter(names));
    for (const std::string& module : adapter_.layers | std::views::keys)
      names.push_back(translated(inner_prefix_ + module + ".weight"));
    if (head_among(names).empty() && has_plain_head())
      names.push_back(translated(std::string(family_ != nullptr ? family_->head : ModelFamily().head)));

    for (const Tie& tie : possible_ties(names)) {
      if (!model_.weights.contains(tie.original) ||
          !model_.weights.emplace(tie.copy, model_.weights.at(tie.original)).second)
        continue;
      if (tie.is_head && !ties_embeddings(model_.config))
        model_.config.set("tie_word_embeddings", Value::boolean(true));
      // Only `modules_to_save` makes a copy. Any other weight that the adapter holds was both ends in
      // training.
      for (const auto& [saved, other] : {std::pair(tie.original, tie.copy), {tie.copy, tie.original}}) {
        if (replacements.contains(saved) &&
            (!is_saved_whole(saved, config_) || config_.has("ensure_weight_tying")))
          replacements.emplace(other, replacements.at(saved));
      }
    }
  }

  [[noreturn]] static void refuse_quantized() {
    unsupported({{Action::dequantize, "to merge into plain weights"}},
                "its weight in the base model is quantized");
  }

  [[nodiscard]] const Tensor& target(const std::string& name) const {
    const Tensor& weight = model_.weights.at(name);
    if (!is_floating_point(weight.dtype()) || element_size(weight.dtype()) < 2) refuse_quantized();
    if (weight.dtype() == DType::float64) unsupported("its weight is float64, and sums are taken in float32");
    if (weight.numel() == 0 || weight.shape().empty())
      corrupt("its weight in the base model has the shape {}", shape_text(weight.shape()));
    return weight;
  }

  void update(const std::string& name, const Tensor& weight, LowRankUpdate update) {
    const Shape shape = model_.weights.at(name).shape();
    model_.weights.at(name) =
        viewed_as(with_update(weight, std::move(update), options_.dtype.value_or(weight.dtype())), shape);
  }

  [[nodiscard]] float scale_for(const std::string& module, const LoraLayer& layer,
                                std::int64_t experts) const {
    const std::int64_t rank = config_.rank_of(module);
    const std::int64_t rows = layer.a.value().shape().front();
    if (rank < 1 || rows % experts != 0 || rows / experts != rank || columns_of(layer.b.value()) != rows)
      corrupt("its A is {} and its B is {}, which does not fit the rank {} in the adapter's config",
              shape_text(layer.a.value().shape()), shape_text(layer.b.value().shape()), rank);
    return static_cast<float>(config_.scale_of(module) * options_.scale);
  }

  /// Whether the weight is stored as [inputs, outputs]. PEFT goes by the layer's class, whatever its config
  /// says.
  [[nodiscard]] bool is_transposed(const std::string& name, const LoraLayer& layer, std::int64_t rows,
                                   std::int64_t columns) const {
    const std::int64_t inputs = columns_of(layer.a.value());
    const std::int64_t outputs = layer.b.value().shape().front();
    const bool fits_plain = rows == outputs && columns == inputs && !layer.is_embedding;
    const bool fits_transposed = rows == inputs && columns == outputs;
    if (!fits_plain && !fits_transposed)
      bad_request(
          "the adapter is for {} inputs and {} outputs, but the base model's weight is [{}, {}]; the adapter "
          "was trained on another model",
          inputs, outputs, rows, columns);
    if (fits_plain != fits_transposed) return fits_transposed;
    return family_ != nullptr ? match_pattern(family_->transposed_weights, name).has_value()
                              : config_.has("fan_in_fan_out");
  }

  void merge_layer(const std::string& module, const LoraLayer& layer) {
    const std::string name = saved_name(module + ".weight");
    if (name.empty()) {
      merge_experts(module, layer);
      return;
    }
    const Tensor weight = target(name);
    if (weight.shape().size() < 2) unsupported("its weight is not a matrix");
    const bool turned = is_transposed(name, layer, weight.shape().front(), columns_of(weight));
    if (layer.magnitudes && layer.magnitudes->numel() != layer.b.value().shape().front())
      corrupt("its magnitude vector is {}, which does not fit its outputs",
              shape_text(layer.magnitudes->shape()));
    const float scale = scale_for(module, layer, 1);
    update(name, weight,
           {.factors = low_rank_factors(layer.a.value(), layer.b.value(), 1, turned),
            .scale = scale,
            .is_rounded_first = layer.is_embedding,
            .magnitudes = layer.magnitudes});
    if (layer.bias) add_bias(module, *layer.bias, scale);
  }

  /// A vector is an update of rank 1.
  void add_bias(const std::string& module, const Tensor& added, float scale) {
    const std::string name = saved_name(module + ".bias");
    if (name.empty() || target(name).shape() != added.shape())
      unsupported("the adapter has lora_bias, but the base model's layer has no bias to add it to");
    const Tensor one = Tensor::from_bytes(DType::bfloat16, {1, 1}, "\x80\x3f");
    update(name, viewed_as(target(name), {1, -1}),
           {.factors = low_rank_factors(viewed_as(added, {1, -1}), one, 1, false), .scale = scale});
  }

  /// The keys do not name the parameter. PEFT wraps the module once for each, and `gate_up_proj` comes first.
  [[nodiscard]] std::string fused_parameter(const std::string& module) const {
    if (module.ends_with(kInnerWrapper))
      return module.substr(0, module.size() - kInnerWrapper.size()) + ".gate_up_proj";
    const bool is_gate_up =
        !adapter_.layers.contains(module + std::string(kInnerWrapper)) &&
        std::ranges::any_of(config_.names_in("target_parameters"),
                            [](const std::string& name) { return name.ends_with("gate_up_proj"); });
    return module + (is_gate_up ? ".gate_up_proj" : ".down_proj");
  }

  void merge_experts(const std::string& module, const LoraLayer& layer) {
    const std::string parameter = fused_parameter(module);
    const std::string name = saved_name(parameter);
    if (name.empty()) {
      const auto after = model_.weights.lower_bound(inner_prefix_ + module + '.');
      if (after != model_.weights.end() && after->first.starts_with(inner_prefix_ + module + '.') &&
          model_.config.is_quantized())
        refuse_quantized();
      bad_request("the base model has no such layer; its weights have names such as {}",
                  list_some(names_of(model_.weights), 3));
    }
    if (layer.magnitudes || layer.bias) unsupported("DoRA and lora_bias cannot be merged into fused experts");
    target(name).shape().size() == 3 ? merge_into_stack(parameter, name, layer)
                                     : merge_into_each_expert(parameter, layer);
  }

  void merge_into_stack(const std::string& parameter, const std::string& name, const LoraLayer& layer) {
    const Tensor stack = target(name);
    const Shape& shape = stack.shape();
    if (shape[0] > kMostExperts) unsupported("it has more than {} experts", kMostExperts);
    if (shape[1] == shape[2] && family_ == nullptr)
      ambiguous("its experts are square, and nothing says whether they are stored transposed");
    const float scale = scale_for(parameter, layer, shape[0]);
    const auto factors = low_rank_factors(layer.a.value(), layer.b.value(), shape[0],
                                          is_transposed(name, layer, shape[1], shape[2]));
    std::vector<Tensor> experts;
    for (std::int64_t expert = 0; expert < shape[0]; ++expert)
      experts.push_back(
          with_update(row_of(stack, expert),
                      {.factors = factors, .expert = expert, .scale = scale, .is_rounded_first = true},
                      options_.dtype.value_or(stack.dtype())));
    model_.weights.at(name) = viewed_as(concatenated(experts, 0), shape);
  }

  void merge_into_each_expert(const std::string& parameter, const LoraLayer& layer) {
    const std::optional<MatchedRule> rule =
        family_ != nullptr ? find_rule(family_->saved_names, inner_prefix_ + parameter) : std::nullopt;
    if (!rule) unsupported("{} is not a stack of experts", parameter);
    const std::int64_t parts = rule->rule->packing == Packing::experts_gate_up ? 2 : 1;
    std::int64_t experts = 1;
    while (model_.weights.contains(rule->target(0, experts))) ++experts;

    const Tensor first = target(rule->target());
    const std::int64_t rows = first.shape().front();
    const float scale = scale_for(parameter, layer, experts);
    const auto factors = low_rank_factors(layer.a.value(), layer.b.value(), experts,
                                          is_transposed(parameter, layer, parts * rows, columns_of(first)));
    for (std::int64_t index = 0; index < experts * parts; ++index) {
      const std::string name = rule->target(static_cast<std::size_t>(index % parts), index / parts);
      if (!model_.weights.contains(name) || target(name).shape() != first.shape())
        corrupt("the base model's {} is missing, or is unlike the other experts", name);
      update(name, Tensor(target(name)),
             {.factors = factors,
              .expert = index / parts,
              .first_row = index % parts * rows,
              .scale = scale,
              .is_rounded_first = true});
    }
  }

  HubModel& model_;
  const LoraConfig& config_;
  const MergeOptions& options_;
  LoraAdapter adapter_;
  const ModelFamily* family_;
  std::string inner_prefix_;  // what the model's names have in front of the adapter's
};

}  // namespace

MergeReport merge_lora(HubModel& model, const TensorMap& adapter, const LoraConfig& config,
                       const MergeOptions& options) {
  return LoraMerger(model, config, options, sort_lora_tensors(adapter, config)).run();
}

}  // namespace ckpt
