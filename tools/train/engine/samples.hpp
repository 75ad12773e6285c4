// The sources of data.
#pragma once

#include <memory>

#include "engine/models.hpp"

namespace trainer {

struct Batch {
  Values inputs;      ///< One tensor for each Feed of the model.
  at::Tensor target;  ///< Undefined if the data has none.
  /// The number of rows that count. Any after them only fill the batch to the size that a graph needs.
  std::int64_t samples = 0;
};

class Samples {
 public:
  virtual ~Samples() = default;

  /// Nullopt if the source can make any number.
  [[nodiscard]] virtual std::optional<std::int64_t> size() const { return std::nullopt; }
  [[nodiscard]] virtual Batch fetch(const at::Tensor& indices) const = 0;
};

/// Samples that are made one at a time, each from its index alone.
class GeneratedSamples : public Samples {
 public:
  [[nodiscard]] Batch fetch(const at::Tensor& indices) const final;

 private:
  /// The tensors have no batch dimension.
  [[nodiscard]] virtual Batch generate(std::int64_t index) const = 0;
};

using SamplesPtr = std::unique_ptr<const Samples>;

[[nodiscard]] std::vector<Feed> feeds_of(const ModelConfig& model);
[[nodiscard]] at::Generator generator_for(std::int64_t seed);

[[nodiscard]] SamplesPtr open_samples(const SyntheticImages& images, const DatasetConfig& dataset,
                                      const ModelConfig& model);
[[nodiscard]] SamplesPtr open_samples(const SyntheticTokens& tokens, const DatasetConfig& dataset,
                                      const ModelConfig& model);
[[nodiscard]] SamplesPtr open_samples(const StoredTensors& stored, const DatasetConfig& dataset,
                                      const ModelConfig& model);
[[nodiscard]] SamplesPtr open_samples(const ExampleInputs& examples, const DatasetConfig& dataset,
                                      const ModelConfig& model);

}  // namespace trainer
