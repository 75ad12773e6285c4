// The weights that transformers ties, of which save_pretrained writes only one.
#pragma once

#include <vector>

#include "architectures/model_config.hpp"

namespace ckpt {

struct Tie {
  std::string original;
  std::string copy;
  /// Whether it is the one that `tie_word_embeddings` decides.
  bool is_head = false;
};

/// The ties that a model with these names can have.
[[nodiscard]] std::vector<Tie> possible_ties(const Names& names);

/// The name of the input embedding, or nothing.
[[nodiscard]] std::string embedding_among(const Names& names);

/// The name of the layer that predicts tokens, or nothing.
[[nodiscard]] std::string head_among(const Names& names);

/// Nullopt if neither the config nor the family's table says.
[[nodiscard]] std::optional<bool> ties_embeddings(const ModelConfig& config);

}  // namespace ckpt
