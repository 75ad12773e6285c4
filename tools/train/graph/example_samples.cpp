#include <ATen/Functions.h>

#include "engine/samples.hpp"
#include "graph/operands.hpp"

namespace trainer {
namespace {

/// The main input differs from sample to sample, or no check could tell the ranks' gradients apart. The other
/// inputs, such as masks, repeat the example's rows, since nothing says what else they may hold.
class ExampleSamples final : public GeneratedSamples {
 public:
  explicit ExampleSamples(ExportedModelPtr model) : model_(std::move(model)) {
    for (const Feed& feed : model_->feeds()) examples_.push_back(example_of(*feed.input));
  }

 private:
  static at::Tensor varied(const at::Tensor& row, at::Generator& generator) {
    if (row.is_floating_point()) {
      const auto scale = row.abs().mean().item<double>();
      return row + (at::randn(row.sizes(), generator, row.options()) * (scale > 0 ? scale / 2 : 1));
    }
    if (!at::isIntegralType(row.scalar_type(), /*includeBool=*/false)) return row;
    // Token numbers up to the example's largest are known to be in the vocabulary.
    return at::randint(std::max<std::int64_t>(row.max().item<std::int64_t>(), 1) + 1, row.sizes(), generator,
                       row.options());
  }

  /// Classes for what looks like logits, and otherwise numbers to regress on.
  [[nodiscard]] at::Tensor random_target(at::Generator& generator) const {
    const ckpt::Shape& shape = model_->traits().prediction.value().shape;
    if (shape.front() != model_->example_batch_size())
      usage_error(
          "{}: the model's output, of shape {}, has no row for each sample, so no loss suits it; export a "
          "module that returns the loss",
          model_->name(), ckpt::shape_text(shape));
    const at::IntArrayRef row = at::IntArrayRef(shape).slice(1);
    if (row.empty() || row.size() > 2 || row.back() == 1) return at::randn(row, generator);
    return at::randint(row.back(), row.slice(0, row.size() - 1), generator, at::kLong);
  }

  [[nodiscard]] Batch generate(std::int64_t index) const override {
    at::Generator generator = generator_for(index);
    // Each round starts one row later, so that a rank, which takes every nth sample, sees all rows.
    const std::int64_t rows = model_->example_batch_size();
    Batch sample;
    for (const Feed& feed : model_->feeds()) {
      const at::Tensor row = examples_[sample.inputs.size()][(index + (index / rows)) % rows];
      const at::Tensor own = feed.role == Feed::Role::input ? varied(row, generator) : row;
      sample.inputs.push_back(feed.twin ? sample.inputs[*feed.twin] : own);
    }
    if (!model_->traits().loss) sample.target = random_target(generator);
    return sample;
  }

  ExportedModelPtr model_;
  std::vector<at::Tensor> examples_;
};

}  // namespace

SamplesPtr open_samples(const ExampleInputs& /*examples*/, const DatasetConfig& /*dataset*/,
                        const ModelConfig& model) {
  return std::make_unique<ExampleSamples>(model.exported);
}

}  // namespace trainer
