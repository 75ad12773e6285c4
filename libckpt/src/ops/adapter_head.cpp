#include "ops/adapter_head.hpp"

#include <algorithm>
#include <array>
#include <ranges>

#include "architectures/ties.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "ops/cast.hpp"

namespace ckpt {
namespace {

constexpr auto kTaskClasses =
    std::to_array<std::pair<std::string_view, std::string_view>>({{"SEQ_CLS", "ForSequenceClassification"},
                                                                  {"TOKEN_CLS", "ForTokenClassification"},
                                                                  {"QUESTION_ANS", "ForQuestionAnswering"}});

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

void set_label_count(HubModel& model, std::int64_t count) {
  if (const Dict* old = model.config.get("id2label").mapping();
      old != nullptr && std::cmp_equal(old->size(), count))
    return;
  constexpr std::int64_t kMostLabels = 1'000'000;
  if (count > kMostLabels) unsupported("the adapter's head has more than {} labels", kMostLabels);
  Tree& tree = model.config.tree();
  const Value names = tree.dict();
  const Value numbers = tree.dict();
  for (std::int64_t label = 0; label < count; ++label) {
    tree.set(names, std::to_string(label), tree.string(fmt::format("LABEL_{}", label)));
    tree.set(numbers, fmt::format("LABEL_{}", label), Value::integer(label));
  }
  model.config.set("id2label", names);
  model.config.set("label2id", numbers);
  model.config.erase("num_labels");
  model.note(fmt::format(
      "the config has {} now, named LABEL_0 and so on, since an adapter does not record their names",
      counted(static_cast<std::uint64_t>(count), "label")));
}

void change_head(HubModel& model, const Names& added, const TensorMap& replacements,
                 const LoraConfig& config) {
  const std::string name = class_for_task(model.config, config);
  if (name.empty() || name == model.config.architecture() ||
      !std::ranges::all_of(added, [&](const std::string& key) { return is_saved_whole(key, config); }))
    bad_request("the adapter has weights that the base model lacks: {}", list_some(added, 8));
  const std::string backbone = backbone_of(model.weights);
  std::erase_if(model.weights, [&](const auto& weight) {
    return !weight.first.starts_with(backbone) && !replacements.contains(weight.first);
  });
  model.config.set("architectures", model.config.tree().list({model.config.tree().string(name)}));
  for (const char* key : {"id2label", "label2id"}) model.config.erase(key);
  model.note(fmt::format("the model is a {} now, with the adapter's head", name));
}

/// The last layer of a head gives its labels.
std::optional<std::int64_t> label_count(const TensorMap& head, std::optional<std::int64_t> hidden) {
  std::optional<std::int64_t> count;
  for (const Tensor& tensor : head | std::views::values) {
    if (tensor.shape().size() == 2 && (!count || tensor.shape().front() != hidden))
      count = tensor.shape().front();
  }
  return count;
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
  if (const std::optional<std::int64_t> labels = label_count(head, model.config.size_of("hidden_size")))
    set_label_count(model, *labels);
  if (!has_grown) return;
  settle_vocabulary(model);
  for (const Tie& tie : possible_ties(names_of(model.weights))) {
    if (model.weights.at(tie.original).shape() != model.weights.at(tie.copy).shape())
      bad_request("the adapter changes the size of the vocabulary, but not for both {} and {}", tie.original,
                  tie.copy);
  }
}

}  // namespace ckpt
