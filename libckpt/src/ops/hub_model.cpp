#include "ops/hub_model.hpp"

#include <algorithm>
#include <ranges>

#include <fmt/ranges.h>

#include "ckpt/cast.hpp"
#include "ckpt/diff.hpp"

#include "architectures/dialects.hpp"
#include "architectures/expected_shapes.hpp"
#include "architectures/ties.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "pytorch/quantized_weights.hpp"
#include "tensor/source.hpp"

namespace ckpt {
namespace {

Checkpoint as_state_dict(const TensorMap& weights) {
  Checkpoint checkpoint;
  checkpoint.root = checkpoint.tree.dict();
  for (const auto& [name, tensor] : weights)
    checkpoint.tree.set(checkpoint.root, name, checkpoint.tree.tensor(tensor));
  return checkpoint;
}

bool have_same_values(const Tensor& one, const Tensor& other, const RunOptions& run) {
  if (&one.source() == &other.source() || one.is_tied_to(other)) return true;
  return diff(as_state_dict({{"weight", one}}), as_state_dict({{"weight", other}}),
              {.stop_at_first = true, .run = run})
      .same();
}

}  // namespace

void use_saved_names(HubModel& model) {
  const std::string type = model.config.text_of("model_type");
  const Dialect* dialect = dialect_of(names_of(model.weights));
  if (dialect != nullptr && model.config.get("auto_map").is_none() && !type.empty()) {
    if (std::ranges::count(dialect->model_types, type) == 0)
      unsupported(
          "the weights have the names of {}, which can be translated only for the model types {}, but the "
          "config has {}",
          dialect->name, fmt::join(dialect->model_types, ", "), type);
    model.weights = translate(model.weights, dialect->rules, model.config.heads());
    model.note(
        fmt::format("translated the names and the layout of {} to those of transformers", dialect->name));
  }
  if (!type.empty() && model.config.get("auto_map").is_none())
    model.weights = translate(model.weights, outdated_names());

  const ModelFamily* family = model.config.family();
  if (family == nullptr) return;
  model.weights = translate(model.weights, family->saved_names);
  // The first models on the Hub, such as GPT-2, were saved without their backbone's name.
  const ShapeMap expected = expected_shapes(model.config);
  const std::string backbone(family->backbone);
  if (std::ranges::all_of(model.weights | std::views::keys,
                          [&](const std::string& name) { return expected.contains(backbone + name); }))
    model.weights = with_prefix(model.weights, backbone);
}

void cast_weights(TensorMap& weights, DType dtype) {
  Checkpoint checkpoint = as_state_dict(weights);
  cast(checkpoint, dtype);
  for (auto& [name, tensor] : weights) tensor = checkpoint.root.at(name).tensor();
}

void settle_ties(HubModel& model, const RunOptions& run) {
  if (model.config.get("model_type").is_none()) return;
  for (const auto& [original, copy, is_head] : possible_ties(names_of(model.weights))) {
    const std::optional<bool> is_tied = ties_embeddings(model.config);
    if (is_tied != true || !model.weights.contains(original)) continue;
    if (have_same_values(model.weights.at(original), model.weights.at(copy), run)) {
      model.weights.erase(copy);
    } else if (is_head && !model.config.is_true("is_encoder_decoder")) {
      // In an encoder-decoder, the setting also scales the outputs, and so must stay.
      model.config.set("tie_word_embeddings", Value::boolean(false));
      model.note(fmt::format("set tie_word_embeddings to false, since {} differs from {}", copy, original));
    }
  }
}

void settle_vocabulary(HubModel& model) {
  const std::string embedding = embedding_among(names_of(model.weights));
  const std::optional<std::int64_t> stated = model.config.size_of("vocab_size");
  if (embedding.empty() || !stated || model.weights.at(embedding).shape().size() != 2) return;
  const std::int64_t rows = model.weights.at(embedding).shape().front();
  if (rows == *stated) return;
  model.config.set("vocab_size", Value::integer(rows));
  model.note(
      fmt::format("changed vocab_size from {} to {}, the number of rows of {}", *stated, rows, embedding));
}

void set_label_count(HubModel& model, std::int64_t count) {
  if (const Dict* old = model.config.get("id2label").mapping();
      old != nullptr && std::cmp_equal(old->size(), count))
    return;
  constexpr std::int64_t kMostLabels = 1'000'000;
  if (count > kMostLabels) unsupported("the head has more than {} labels", kMostLabels);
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
      "the config has {} now, named LABEL_0 and so on, since the weights do not record their names",
      counted(static_cast<std::uint64_t>(count), "label")));
}

void settle_dtype(HubModel& model) {
  ModelConfig& config = model.config;
  const Checkpoint state = as_state_dict(model.weights);
  if (find_quantized_weights(state.root.dict()).empty()) {
    config.drop_quantization();
  } else if (!config.is_quantized()) {
    bad_request({{Action::dequantize, "to write plain weights"}},
                "the weights are quantized, but the config has no quantization_config, so they would be "
                "loaded as if they were plain");
  }
  const std::optional<DType> dtype = main_dtype(model.weights);
  if (!dtype) return;
  if (!config.get("model_type").is_none() && !config.dtype()) config.set("dtype", Value());
  config.set_dtype(*dtype);
}

}  // namespace ckpt
