#include "ops/adapter_head.hpp"

#include <algorithm>
#include <array>
#include <ranges>

#include "architectures/ties.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "ops/cast.hpp"
#include "tensor/views.hpp"

namespace ckpt {
namespace {

constexpr auto kTaskClasses =
    std::to_array<std::pair<std::string_view, std::string_view>>({{"SEQ_CLS", "ForSequenceClassification"},
                                                                  {"TOKEN_CLS", "ForTokenClassification"},
                                                                  {"QUESTION_ANS", "ForQuestionAnswering"}});

/// How the names of heads start. Other weights outside the backbone, such as ModernBERT's `head.`, serve
/// every head.
constexpr auto kHeadStarts = std::to_array<std::string_view>({"lm_head.",
                                                              "language_model.lm_head.",
                                                              "embed_out.",
                                                              "output_projection.",
                                                              "proj_out.",
                                                              "final_logits_bias",
                                                              "decoder.weight",
                                                              "decoder.bias",
                                                              "cls.",
                                                              "vocab_",
                                                              "predictions.",
                                                              "sop_classifier.",
                                                              "generator_",
                                                              "discriminator_",
                                                              "lm_predictions.",
                                                              "mask_predictions.",
                                                              "classifier.",
                                                              "pre_classifier.",
                                                              "score.",
                                                              "qa_outputs."});

/// The class that the adapter was trained on, or nothing if its config does not say.
std::string class_for_task(const ModelConfig& base, const LoraConfig& config) {
  if (const Value named = config.settings().get("auto_mapping").get("base_model_class");
      named.is(Kind::string))
    return named.text();
  const auto* task = std::ranges::find(kTaskClasses, config.settings().text_of("task_type"),
                                       &std::pair<std::string_view, std::string_view>::first);
  const std::string old = base.architecture();
  if (task == kTaskClasses.end() || old.empty()) return {};
  return old.substr(0, std::min({old.rfind("For"), old.rfind("LMHead"), old.rfind("Model")})) +
         std::string(task->second);
}

void change_head(HubModel& model, const Names& added, const TensorMap& replacements,
                 const LoraConfig& config) {
  const std::string name = class_for_task(model.config, config);
  if (name.empty() || name == model.config.architecture() ||
      !std::ranges::all_of(added, [&](const std::string& key) { return is_saved_whole(key, config); }))
    bad_request("the adapter has weights that the base model lacks: {}", list_some(added, 8));
  const std::string_view pooling = model.config.family() != nullptr ? model.config.family()->pooling : "";
  const bool needs_no_pooler = name.ends_with("ForTokenClassification") ||
                               name.ends_with("ForQuestionAnswering") ||
                               (!pooling.empty() && pooling.find("pooler.") == std::string_view::npos);
  std::erase_if(model.weights, [&](const auto& weight) {
    const std::string& key = weight.first;
    const bool is_of_old_head =
        std::ranges::any_of(kHeadStarts, [&](std::string_view start) { return key.starts_with(start); });
    return (is_of_old_head || (needs_no_pooler && key.find("pooler.") != std::string::npos)) &&
           !replacements.contains(key);
  });
  model.config.set("architectures", model.config.tree().list({model.config.tree().string(name)}));
  for (const char* key : {"id2label", "label2id"}) model.config.erase(key);
  model.note(fmt::format("the model is a {} now, with the adapter's head", name));
}

/// A layer that neither the base nor the adapter has was initialised at random for the training, and is lost.
void require_whole_head(const HubModel& model, const LoraConfig& config) {
  const std::string kind = model.config.architecture();
  const auto* task = std::ranges::find(kTaskClasses, config.settings().text_of("task_type"),
                                       &std::pair<std::string_view, std::string_view>::first);
  if (task == kTaskClasses.end() || kind.empty()) return;
  const std::string pooling(model.config.family() != nullptr ? model.config.family()->pooling : "");
  const bool has_head = kind.ends_with("Classification") || kind.ends_with(task->second);
  const bool pools = kind.ends_with("ForSequenceClassification") || pooling.starts_with("head.");
  if (!has_head || (pools && !pooling.empty() && !model.weights.contains(pooling)))
    bad_request(
        "neither the base model nor the adapter has {}, so it would be random; train with that layer in "
        "modules_to_save",
        has_head ? pooling : fmt::format("the head for {}", task->first));
}

/// The last layer of a head gives its labels. Those before it are square.
std::optional<std::int64_t> label_count(const TensorMap& head) {
  std::optional<std::int64_t> count;
  for (const Tensor& tensor : head | std::views::values) {
    const Shape& shape = tensor.shape();
    if (shape.size() == 2 && (!count || shape.front() != shape.back())) count = shape.front();
  }
  return count;
}

/// BART and Marian keep a bias for each token in a buffer, which gets zeros for new tokens and which PEFT
/// does not save.
void resize_logits_bias(HubModel& model) {
  const auto bias = model.weights.find("final_logits_bias");
  if (bias == model.weights.end() || bias->second.shape().size() != 2) return;
  const std::int64_t size = model.config.size_of("vocab_size").value_or(0);
  const std::int64_t added = std::max<std::int64_t>(size - bias->second.shape().back(), 0);
  const DType dtype = bias->second.dtype();
  const Tensor zeros = Tensor::from_bytes(
      dtype, {1, added}, std::string(static_cast<std::size_t>(added) * element_size(dtype), '\0'));
  bias->second = sliced(concatenated(std::array{bias->second, zeros}, 1), 1, 0, size);
}

}  // namespace

bool is_saved_whole(const std::string& name, const LoraConfig& config) {
  return std::ranges::any_of(config.names_in("modules_to_save"), [&](const std::string& module) {
    return name.find(module + '.') != std::string::npos;
  });
}

void apply_replacements(HubModel& model, const TensorMap& replacements, const LoraConfig& config) {
  const std::optional<DType> main = main_dtype(model.weights);
  const std::optional<std::int64_t> vocabulary = model.config.size_of("vocab_size");
  const std::string backbone = backbone_of(model.weights);
  Names added;
  TensorMap head;
  bool has_grown = false;
  for (const auto& [name, tensor] : replacements) {
    const auto old = model.weights.find(name);
    if (old == model.weights.end()) {
      added.push_back(name);
      head.emplace(name, tensor);
    } else if (const Shape& shape = old->second.shape(); shape != tensor.shape()) {
      const bool has_other_rows = !shape.empty() && std::ranges::equal(shape | std::views::drop(1),
                                                                       tensor.shape() | std::views::drop(1));
      if (!has_other_rows || (shape.front() != vocabulary && name.starts_with(backbone)))
        bad_request("the adapter has {} as {}, but the base model has it as {}", name,
                    shape_text(tensor.shape()), shape_text(shape));
      has_grown = has_grown || shape.front() == vocabulary;
      if (shape.front() != vocabulary) head.emplace(name, tensor);
    }
    const DType dtype = old != model.weights.end() && element_size(old->second.dtype()) > 1
                            ? old->second.dtype()
                            : main.value_or(tensor.dtype());
    model.weights.insert_or_assign(name, is_floating_point(tensor.dtype()) && is_floating_point(dtype)
                                             ? cast_tensor(tensor, dtype)
                                             : tensor);
  }

  if (!added.empty()) change_head(model, added, replacements, config);
  require_whole_head(model, config);
  if (const std::optional<std::int64_t> labels = label_count(head)) set_label_count(model, *labels);
  if (!has_grown) return;
  settle_vocabulary(model);
  resize_logits_bias(model);
  for (const Tie& tie : possible_ties(names_of(model.weights))) {
    if (model.weights.at(tie.original).shape() != model.weights.at(tie.copy).shape())
      bad_request("the adapter changes the size of the vocabulary, but not for both {} and {}", tie.original,
                  tie.copy);
  }
}

}  // namespace ckpt
