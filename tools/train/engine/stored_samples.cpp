#include <algorithm>
#include <span>

#include <ATen/Functions.h>

#include "ckpt/open.hpp"
#include "ckpt/torch.hpp"
#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "engine/samples.hpp"

namespace trainer {
namespace {

/// A tensor with one row for each sample. A large one stays in its file.
class Column {
 public:
  explicit Column(const ckpt::Tensor& stored) : stored_(stored) {
    constexpr std::uint64_t kLargestInMemory = 256U << 20U;
    if (stored.byte_size() <= kLargestInMemory) {
      held_ = ckpt::torch::to_torch(stored);
    } else {
      stored.verify();
    }
  }

  [[nodiscard]] at::Tensor rows(const at::Tensor& indices) const {
    if (held_.defined()) return held_.index_select(0, indices);
    std::vector<at::Tensor> rows;
    for (const std::int64_t index :
         std::span(indices.const_data_ptr<std::int64_t>(), static_cast<std::size_t>(indices.numel())))
      rows.push_back(ckpt::torch::read_rows(stored_, {index, 1}));
    return at::cat(rows);
  }

 private:
  ckpt::Tensor stored_;
  at::Tensor held_;
};

/// Decides which of a file's tensors is which.
class TensorChoice {
 public:
  TensorChoice(ckpt::Value root, const StoredTensors& paths, const std::vector<Feed>& feeds)
      : inputs(feeds.size()), root_(root), unused_(ckpt::list_tensors(root)) {
    for (const ckpt::NamedTensor& named : unused_) names_.push_back(named.name);
    if (!paths.input.empty()) inputs.front() = take_path(paths.input);
    if (!paths.target.empty()) target = take_path(paths.target);
    for (std::size_t index = 0; index < feeds.size(); ++index) {
      if (!inputs[index])
        inputs[index] = take([&](const std::string& name) { return name == feeds[index].name; });
      if (!target && feeds[index].role == Feed::Role::target) target = inputs[index];
    }
    if (!inputs.front()) inputs.front() = take([](const std::string& name) { return name == "input"; });
    if (!target) target = take([](const std::string& name) { return name == "target"; });
    if (!target) target = take(is_name_of_targets);
    take_by_order(feeds);
  }

  std::vector<std::optional<ckpt::Tensor>> inputs;
  std::optional<ckpt::Tensor> target;

 private:
  std::optional<ckpt::Tensor> take(const std::function<bool(const std::string&)>& is_wanted) {
    const auto found = std::ranges::find_if(unused_, is_wanted, &ckpt::NamedTensor::name);
    if (found == unused_.end()) return std::nullopt;
    ckpt::Tensor tensor = found->tensor;
    unused_.erase(found);
    return tensor;
  }

  ckpt::Tensor take_path(const std::string& path) {
    std::erase_if(unused_, [&](const ckpt::NamedTensor& named) { return named.name == path; });
    return ckpt::value_at(root_, path).tensor();
  }

  /// What has no telling name is taken in order, as from the tuple (inputs, targets), if nothing is left
  /// over.
  void take_by_order(const std::vector<Feed>& feeds) {
    const auto any = [](const std::string& /*name*/) { return true; };
    if (!inputs.front() && unused_.size() <= (target ? 1U : 2U)) inputs.front() = take(any);
    if (!target && unused_.size() == 1 && names_.size() == 2) target = take(any);
    for (std::size_t index = 0; index < feeds.size(); ++index) {
      if (!inputs[index] && feeds[index].role == Feed::Role::target) inputs[index] = target;
      if (const std::optional<std::size_t> twin = feeds[index].twin; twin && !inputs[index])
        inputs[index] = inputs[*twin];
      if (!inputs[index])
        usage_error("the file has no tensor named \"{}\" for that input of the model; it has {}",
                    feeds[index].name, names_.empty() ? "no tensors" : ckpt::list_some(names_));
    }
  }

  ckpt::Value root_;
  std::vector<ckpt::NamedTensor> unused_;
  std::vector<std::string> names_;
};

class StoredSamples final : public Samples {
 public:
  StoredSamples(ckpt::Value root, const StoredTensors& paths, const ModelConfig& model) {
    const TensorChoice choice(root, paths, feeds_of(model));
    const ckpt::Shape first = choice.inputs.front().value().shape();
    const auto column = [&](const ckpt::Tensor& tensor) {
      if (tensor.shape().empty() || tensor.numel() == 0 || tensor.shape().front() != first.front())
        usage_error("the input is {} and the target or another input {}; both need one row for each sample",
                    ckpt::shape_text(first), ckpt::shape_text(tensor.shape()));
      return Column(tensor);
    };
    for (const std::optional<ckpt::Tensor>& input : choice.inputs) inputs_.push_back(column(input.value()));
    if (choice.target) target_ = column(*choice.target);
    if (!model.exported && choice.target && ckpt::is_floating_point(choice.target->dtype()))
      usage_error("the target must hold class numbers, but its dtype is not an integer type");
    size_ = first.front();
  }

  [[nodiscard]] std::optional<std::int64_t> size() const override { return size_; }

  [[nodiscard]] Batch fetch(const at::Tensor& indices) const override {
    Batch batch{.target = target_ ? target_->rows(indices) : at::Tensor()};
    for (const Column& input : inputs_) batch.inputs.emplace_back(input.rows(indices));
    return batch;
  }

 private:
  std::vector<Column> inputs_;
  std::optional<Column> target_;
  std::int64_t size_ = 0;
};

}  // namespace

SamplesPtr open_samples(const StoredTensors& stored, const DatasetConfig& dataset, const ModelConfig& model) {
  const ckpt::Checkpoint file = ckpt::open(stored.path);
  return ckpt::in_file(stored.path, [&] {
    auto samples = std::make_unique<StoredSamples>(file.root, stored, model);
    if (dataset.num_samples > samples->size())
      usage_error("the file has {} samples, but \"num_samples\" is {}", samples->size().value(),
                  dataset.num_samples.value());
    return samples;
  });
}

}  // namespace trainer
