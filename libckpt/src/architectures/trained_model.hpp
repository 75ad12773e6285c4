#pragma once

#include <optional>
#include <string>
#include <vector>

#include "architectures/name_rules.hpp"

namespace ckpt {

/// What a framework's saved arguments say about its model, in the terms of transformers.
struct TrainedModel {
  /// The scaling of Llama 3.1's rotary embedding.
  struct RopeScaling {
    /// Nothing if the arguments do not record it.
    std::optional<double> factor;
    /// A factor that was saved, but that the training script may have ignored in favour of 8.
    std::optional<double> doubtful_factor;
  };

  /// The likeliest family. A pretrained model's config may name another that computes the same.
  std::string model_type = "llama";
  std::int64_t layers = 0;
  std::int64_t hidden_size = 0;
  Heads heads;
  /// Without padding. Nothing if the arguments do not record it.
  std::optional<std::int64_t> vocabulary;
  /// The embedding has fewer rows of padding than this.
  std::int64_t padding_multiple = 1;
  std::optional<std::int64_t> context_length;
  std::optional<double> norm_epsilon;
  std::optional<double> rope_theta;
  std::optional<RopeScaling> rope_scaling;
  std::optional<std::int64_t> sliding_window;
  std::optional<std::int64_t> experts;
  std::int64_t experts_per_token = 0;
  /// Whether the weights of the chosen experts are made to add up to 1.
  bool normalizes_routing = true;
  /// Whether a setting that the arguments lack was off. Meta's params.json leaves much to the code.
  bool is_complete = true;
  /// Whether a model without an output layer has it tied to the embedding, and has not just lost it.
  bool may_be_tied = true;
  /// What the arguments leave open, as notes for the user.
  std::vector<std::string> assumptions;
};

}  // namespace ckpt
