#include "engine/dataset.hpp"

#include <ATen/Functions.h>

#include "graph/operands.hpp"

namespace trainer {
namespace {

/// The length of a dataset that is made from a model's example inputs, in batches of each rank.
constexpr std::int64_t kExampleBatchesToTrain = 8;
constexpr std::int64_t kExampleBatchesToEvaluate = 1;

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

Dataset::Dataset(DatasetConfig config, const ModelConfig& model, std::int64_t batch, const Group& group,
                 Purpose purpose)
    : config_(std::move(config)),
      feeds_(feeds_of(model)),
      samples_(std::visit([&](const auto& source) { return open_samples(source, config_, model); },
                          config_.source)),
      batch_(batch),
      group_(&group),
      purpose_(purpose) {
  if (const ExportedModelPtr& graph = model.exported; graph && purpose == Purpose::evaluation) {
    if (!graph->takes_batch_of(batch_)) batch_ = graph->example_batch_size();
    if (!graph->takes_batch_of(1))
      remainder_ = graph->traits().loss ? Remainder::one_by_one : Remainder::padded;
  }
  const std::int64_t made_up =
      batch_ * group.size() *
      (purpose == Purpose::training ? kExampleBatchesToTrain : kExampleBatchesToEvaluate);
  size_ = config_.num_samples.value_or(samples_->size().value_or(made_up));
  shuffle(0);
}

std::int64_t Dataset::batches_of(std::int64_t samples) const {
  const std::int64_t rest = samples % batch_;
  return (samples / batch_) + (remainder_ == Remainder::one_by_one ? rest : std::min<std::int64_t>(rest, 1));
}

std::int64_t Dataset::most_batches() const {
  const std::int64_t ranks = group_->size();
  return std::max(batches_of(size_ / ranks), batches_of((size_ + ranks - 1) / ranks));
}

std::set<std::int64_t> Dataset::batch_sizes() const {
  const std::int64_t samples = own_samples_.size(0);
  return {std::min(batch_, samples), ((samples - 1) % batch_) + 1};
}

void Dataset::shuffle(std::int64_t seed) {
  const at::Tensor order = config_.use_shuffle ? at::randperm(size_, generator_for(seed), at::kLong)
                                               : at::arange(size_, at::kLong);
  const std::int64_t ranks = group_->size();
  const std::int64_t total = purpose_ == Purpose::training ? (size_ + ranks - 1) / ranks * ranks : size_;
  own_samples_ = order.index_select(
      0, at::arange(std::min(group_->rank(), total), total, ranks, at::kLong).remainder(size_));
}

Batch Dataset::batch(std::int64_t index) const {
  const std::int64_t full = own_samples_.size(0) / batch_;
  const bool is_single = remainder_ == Remainder::one_by_one && index >= full;
  const at::Tensor indices = is_single ? own_samples_.narrow(0, (full * batch_) + index - full, 1)
                                       : own_samples_.slice(0, index * batch_, (index + 1) * batch_);
  const std::int64_t rows = remainder_ == Remainder::smaller_batch ? indices.size(0) : batch_;

  Batch result = samples_->fetch(rows == indices.size(0) ? indices : indices.repeat(rows).narrow(0, 0, rows));
  result.samples = indices.size(0);
  for (std::size_t position = 0; const Feed& feed : feeds_) {
    c10::IValue& input = result.inputs[position++];
    input = prepared(input.toTensor(), feed.twin ? feeds_[*feed.twin] : feed);
  }
  return result;
}

at::Tensor Dataset::prepared(at::Tensor input, const Feed& feed) const {
  const bool is_transformed = feed.role == Feed::Role::input;
  if (is_transformed && config_.to_tensor && input.scalar_type() == at::kByte) input = input.div(UINT8_MAX);
  // Integers never become floats by themselves, since nobody has said how to scale them.
  at::ScalarType dtype = input.is_floating_point() ? at::kFloat : at::kLong;
  if (feed.input != nullptr) {
    const at::ScalarType wanted = scalar_type_of(feed.input->example.dtype());
    dtype = at::isFloatingType(wanted) == input.is_floating_point() ? wanted : input.scalar_type();
  }
  input = input.to(dtype);
  if (!is_transformed) return input;
  for (const Normalization& normalization : config_.normalizations)
    input = normalized(input, normalization).to(dtype);
  return input;
}

}  // namespace trainer
