#include "engine/samples.hpp"

#include <span>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Functions.h>

namespace trainer {
namespace {

/// The image has noise in the channel of its class and in the last channel. The remaining channel is zero.
std::pair<at::Tensor, at::Tensor> synthesize(const SyntheticImages& images, std::int64_t sample) {
  at::Generator generator = generator_for(images.seed + sample);
  const std::int64_t label = at::rand({}, generator).item<double>() < images.class_ratio ? 1 : 0;
  const at::Tensor image = at::rand({3, images.crop_size, images.crop_size}, generator);
  image[1 - label].zero_();
  return {image, at::scalar_tensor(label, at::kLong)};
}

/// Counts up from a random token by a random stride; the target is the next token.
std::pair<at::Tensor, at::Tensor> synthesize(const SyntheticTokens& tokens, std::int64_t sample) {
  constexpr std::int64_t kLongestStride = 3;
  at::Generator generator = generator_for(tokens.seed + sample);
  const at::Tensor start = at::randint(tokens.vocab_size, {}, generator, at::kLong);
  const at::Tensor stride = at::randint(1, kLongestStride + 1, {}, generator, at::kLong);
  const at::Tensor sequence =
      (start + (stride * at::arange(tokens.length + 1, at::kLong))).remainder(tokens.vocab_size);
  return {sequence.slice(0, 0, -1), sequence.slice(0, 1)};
}

template <typename Settings>
class SyntheticSamples final : public GeneratedSamples {
 public:
  SyntheticSamples(const Settings& settings, const ModelConfig& model)
      : settings_(settings), feeds_(feeds_of(model)) {
    for (const Feed& feed : feeds_) {
      if (feed.role == Feed::Role::other && !feed.twin)
        usage_error(
            "a synthetic dataset has nothing for the model's input \"{}\"; use the dataset \"tensors\", with "
            "a tensor of that name",
            feed.name);
    }
  }

 private:
  [[nodiscard]] Batch generate(std::int64_t index) const override {
    const auto [input, target] = synthesize(settings_, index);
    Batch sample{.target = target};
    for (const Feed& feed : feeds_) {
      const at::Tensor own = feed.role == Feed::Role::input ? input : target;
      sample.inputs.push_back(feed.twin ? sample.inputs[*feed.twin] : own);
    }
    return sample;
  }

  Settings settings_;
  std::vector<Feed> feeds_;
};

}  // namespace

Batch GeneratedSamples::fetch(const at::Tensor& indices) const {
  std::vector<std::vector<at::Tensor>> columns;
  std::vector<at::Tensor> targets;
  for (const std::int64_t index :
       std::span(indices.const_data_ptr<std::int64_t>(), static_cast<std::size_t>(indices.numel()))) {
    const Batch sample = generate(index);
    columns.resize(sample.inputs.size());
    for (std::size_t column = 0; column < columns.size(); ++column)
      columns[column].push_back(sample.inputs[column].toTensor());
    if (sample.target.defined()) targets.push_back(sample.target);
  }
  Batch batch{.target = targets.empty() ? at::Tensor() : at::stack(targets)};
  for (const std::vector<at::Tensor>& column : columns) batch.inputs.emplace_back(at::stack(column));
  return batch;
}

std::vector<Feed> feeds_of(const ModelConfig& model) {
  if (model.exported) return model.exported->feeds();
  return {Feed{.name = "input"}};
}

at::Generator generator_for(std::int64_t seed) {
  return at::detail::createCPUGenerator(static_cast<std::uint64_t>(seed));
}

SamplesPtr open_samples(const SyntheticImages& images, const DatasetConfig& /*dataset*/,
                        const ModelConfig& model) {
  return std::make_unique<SyntheticSamples<SyntheticImages>>(images, model);
}

SamplesPtr open_samples(const SyntheticTokens& tokens, const DatasetConfig& /*dataset*/,
                        const ModelConfig& model) {
  return std::make_unique<SyntheticSamples<SyntheticTokens>>(tokens, model);
}

}  // namespace trainer
