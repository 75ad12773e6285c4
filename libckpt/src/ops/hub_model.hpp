#pragma once

#include <vector>

#include "ckpt/checkpoint.hpp"

#include "architectures/model_config.hpp"
#include "architectures/tensor_map.hpp"

namespace ckpt {

/// A model on its way into a folder that from_pretrained loads.
struct HubModel {
  TensorMap weights;
  ModelConfig config;
  std::vector<Note> notes;

  void note(std::string text) { notes.push_back({Note::Level::info, std::move(text)}); }
};

/// Gives the weights the names and the layout that save_pretrained would. Throws for the names of a framework
/// whose rules do not hold for the config's family.
void use_saved_names(HubModel& model);

/// Casts all weights but the quantized ones and their scales.
void cast_weights(TensorMap& weights, DType dtype);

/// Keeps one of each set of tied weights, and makes the config's `tie_word_embeddings` say whether the head
/// is among them.
void settle_ties(HubModel& model, const RunOptions& run);

/// Makes the config give the embedding's number of rows.
void settle_vocabulary(HubModel& model);

/// Gives the config numbered labels, unless it has that many.
void set_label_count(HubModel& model, std::int64_t count);

/// Makes the config give the weights' dtype, and call them quantized only if they are.
void settle_dtype(HubModel& model);

}  // namespace ckpt
