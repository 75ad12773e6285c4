#include "engine/objective.hpp"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include "ckpt/tensor.hpp"

namespace trainer {

double draw_mixup_share(const MixupConfig& config, at::Generator& generator) {
  if (at::rand({}, generator).item<double>() >= config.mix_prob) return 1;
  return at::_sample_dirichlet(at::full({2}, config.alpha, at::kDouble), generator)[0].item<double>();
}

at::Tensor mix(const at::Tensor& batch, double share) {
  if (batch.size(0) % 2 != 0)
    usage_error("\"mixup\" needs an even batch size, but a batch has {} samples", batch.size(0));
  if (!batch.is_floating_point()) usage_error("\"mixup\" cannot mix tokens");
  return (batch * share) + (batch.flip(0) * (1 - share));
}

at::Tensor loss_of(const Config& config, const at::Tensor& logits, const at::Tensor& target,
                   std::optional<double> mixup_share) {
  const std::int64_t classes = logits.size(-1);
  if (logits.sizes().slice(0, logits.sizes().size() - 1) != target.sizes()) {
    usage_error("the model's output has the shape {}, which does not fit targets of shape {}",
                ckpt::shape_text(logits.sizes().vec()), ckpt::shape_text(target.sizes().vec()));
  }
  const auto [lowest, highest] = at::aminmax(target);
  if (lowest.item<std::int64_t>() < 0 || highest.item<std::int64_t>() >= classes) {
    usage_error("the targets run from {} to {}, but the model has {} classes", lowest.item<std::int64_t>(),
                highest.item<std::int64_t>(), classes);
  }
  const at::Tensor rows = logits.flatten(0, -2).to(at::kFloat);
  if (!mixup_share && config.label_smoothing == 0) return at::cross_entropy_loss(rows, target.flatten());

  at::Tensor soft = at::one_hot(target.flatten(), classes).to(at::kFloat);
  const auto count = static_cast<double>(classes);
  if (mixup_share) {
    const MixupConfig& mixup = config.mixup.value();
    if (mixup.num_classes.value_or(classes) != classes)
      usage_error("\"mixup.num_classes\" is {}, but the model has {}", *mixup.num_classes, classes);
    soft = mix((soft * (1 - mixup.label_smoothing)) + (mixup.label_smoothing / count), *mixup_share);
  }
  // ClassyVision's formula for label smoothing differs from PyTorch's.
  return at::cross_entropy_loss(rows,
                                (soft + (config.label_smoothing / count)) / (1 + config.label_smoothing));
}

}  // namespace trainer
