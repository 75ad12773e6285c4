#include "engine/dataset.hpp"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Functions.h>

#include "ckpt/open.hpp"
#include "ckpt/torch.hpp"
#include "ckpt/walk.hpp"

#include "base/fail.hpp"

namespace trainer {
namespace {

at::Generator generator_for(std::int64_t seed) {
  return at::detail::createCPUGenerator(static_cast<std::uint64_t>(seed));
}

/// The image has noise in the channel of its class and in the last channel. The remaining channel is zero.
Batch synthesize(const SyntheticImages& images, std::int64_t sample) {
  at::Generator generator = generator_for(images.seed + sample);
  const std::int64_t label = at::rand({}, generator).item<double>() < images.class_ratio ? 1 : 0;
  const at::Tensor image = at::rand({3, images.crop_size, images.crop_size}, generator);
  image[1 - label].zero_();
  return {image, at::scalar_tensor(label, at::kLong)};
}

/// Counts up from a random token by a random stride; the target is the next token.
Batch synthesize(const SyntheticTokens& tokens, std::int64_t sample) {
  constexpr std::int64_t kLongestStride = 3;
  at::Generator generator = generator_for(tokens.seed + sample);
  const at::Tensor start = at::randint(tokens.vocab_size, {}, generator, at::kLong);
  const at::Tensor stride = at::randint(1, kLongestStride + 1, {}, generator, at::kLong);
  const at::Tensor sequence =
      (start + (stride * at::arange(tokens.length + 1, at::kLong))).remainder(tokens.vocab_size);
  return {sequence.slice(0, 0, -1), sequence.slice(0, 1)};
}

at::Tensor normalized(const at::Tensor& input, const Normalization& normalization) {
  if (!input.is_floating_point())
    usage_error("Normalize needs floating-point input; add the ToTensor transform to convert uint8 input");
  if (input.dim() < 2 ||
      (normalization.mean.size() != 1 && std::ssize(normalization.mean) != input.size(1))) {
    usage_error("Normalize has {} means, which does not fit samples of shape {}", normalization.mean.size(),
                ckpt::shape_text(input.sizes().slice(1).vec()));
  }
  std::vector<std::int64_t> shape(static_cast<std::size_t>(input.dim() - 1), 1);
  shape.front() = -1;
  const auto by_channel = [&](const std::vector<double>& numbers) {
    return at::tensor(numbers, at::kDouble).to(at::kFloat).view(shape);
  };
  return (input - by_channel(normalization.mean)) / by_channel(normalization.deviation);
}

}  // namespace

Dataset::Dataset(DatasetConfig config, std::int64_t batch, const Group& group, bool even)
    : config_(std::move(config)),
      batch_(batch),
      group_(&group),
      even_(even),
      size_(config_.num_samples.value_or(0)) {
  if (const auto* stored = std::get_if<StoredTensors>(&config_.source)) load(*stored);
  shuffle(0);
}

void Dataset::load(const StoredTensors& stored) {
  const ckpt::Checkpoint file = ckpt::open(stored.path);
  ckpt::in_file(stored.path, [&] {
    stored_ = {ckpt::torch::to_torch(ckpt::value_at(file.root, stored.input).tensor()),
               ckpt::torch::to_torch(ckpt::value_at(file.root, stored.target).tensor())};
    if (stored_.input.dim() == 0 || stored_.target.dim() == 0 ||
        stored_.input.size(0) != stored_.target.size(0) || stored_.input.numel() == 0) {
      usage_error("the input is {} and the target {}; both need one row for each sample",
                  ckpt::shape_text(stored_.input.sizes().vec()),
                  ckpt::shape_text(stored_.target.sizes().vec()));
    }
    if (!at::isIntegralType(stored_.target.scalar_type(), /*includeBool=*/true))
      usage_error("the target must hold class numbers, but its dtype is not an integer type");
    if (size_ > stored_.input.size(0))
      usage_error("the file has {} samples, but \"num_samples\" is {}", stored_.input.size(0), size_);
  });
  if (config_.to_tensor && stored_.input.scalar_type() == at::kByte)
    stored_.input = stored_.input.div(UINT8_MAX);
  stored_ = {stored_.input.to(stored_.input.is_floating_point() ? at::kFloat : at::kLong),
             stored_.target.to(at::kLong)};
  size_ = config_.num_samples.value_or(stored_.input.size(0));
}

std::int64_t Dataset::batches() const {
  return (own_samples_.size(0) + batch_ - 1) / batch_;
}

std::int64_t Dataset::most_batches() const {
  const std::int64_t global_batch = batch_ * group_->size();
  return (size_ + global_batch - 1) / global_batch;
}

void Dataset::shuffle(std::int64_t seed) {
  const at::Tensor order = config_.use_shuffle ? at::randperm(size_, generator_for(seed), at::kLong)
                                               : at::arange(size_, at::kLong);
  const std::int64_t ranks = group_->size();
  const std::int64_t total = even_ ? (size_ + ranks - 1) / ranks * ranks : size_;
  own_samples_ = order.index_select(
      0, at::arange(std::min(group_->rank(), total), total, ranks, at::kLong).remainder(size_));
}

Batch Dataset::batch(std::int64_t index) const {
  Batch result = fetch(own_samples_.slice(0, index * batch_, (index + 1) * batch_));
  for (const Normalization& normalization : config_.normalizations)
    result.input = normalized(result.input, normalization);
  return result;
}

Batch Dataset::fetch(const at::Tensor& samples) const {
  if (stored_.input.defined())
    return {stored_.input.index_select(0, samples), stored_.target.index_select(0, samples)};
  const auto* images = std::get_if<SyntheticImages>(&config_.source);
  std::vector<at::Tensor> inputs;
  std::vector<at::Tensor> targets;
  for (const std::int64_t sample :
       std::span(samples.const_data_ptr<std::int64_t>(), static_cast<std::size_t>(samples.numel()))) {
    const Batch one = images != nullptr ? synthesize(*images, sample)
                                        : synthesize(std::get<SyntheticTokens>(config_.source), sample);
    inputs.push_back(one.input);
    targets.push_back(one.target);
  }
  return {at::stack(inputs), at::stack(targets)};
}

}  // namespace trainer
