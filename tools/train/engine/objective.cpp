#include "engine/objective.hpp"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include "ckpt/tensor.hpp"

namespace trainer {
namespace {

/// The default `ignore_index` of PyTorch's losses.
constexpr std::int64_t kIgnoredTarget = -100;

std::int64_t count_of_targets(const at::Tensor& classes) {
  return classes.ne(kIgnoredTarget).sum().item<std::int64_t>();
}

[[noreturn]] void refuse_targets(const at::Tensor& prediction, const at::Tensor& target) {
  usage_error("the model's output has the shape {}, which does not fit targets of shape {}",
              ckpt::shape_text(prediction.sizes().vec()), ckpt::shape_text(target.sizes().vec()));
}

/// A segmentation model has its classes along dimension 1, and other models along the last.
at::Tensor with_classes_last(const at::Tensor& logits, const at::Tensor& target) {
  const auto fits = [&](const at::Tensor& moved) {
    return moved.sizes().slice(0, moved.sizes().size() - 1) == target.sizes();
  };
  if (logits.dim() >= 4 && fits(logits.movedim(1, -1))) return logits.movedim(1, -1);
  if (!fits(logits)) refuse_targets(logits, target);
  return logits;
}

at::Tensor cross_entropy(const Config& config, const at::Tensor& logits, const at::Tensor& target,
                         const MixingShares& shares) {
  const std::int64_t classes = logits.size(-1);
  const bool is_plain = shares.empty() && config.label_smoothing == 0;
  const auto [lowest, highest] =
      at::aminmax(is_plain ? target.masked_fill(target == kIgnoredTarget, 0) : target);
  if (lowest.item<std::int64_t>() < 0 || highest.item<std::int64_t>() >= classes) {
    usage_error("the targets of a batch run from {} to {}, but the model has {} classes",
                lowest.item<std::int64_t>(), highest.item<std::int64_t>(), classes);
  }
  const at::Tensor rows = logits.flatten(0, -2).to(at::promote_types(logits.scalar_type(), at::kFloat));
  if (is_plain) return at::cross_entropy_loss(rows, target.flatten());

  at::Tensor soft = at::one_hot(target, classes).type_as(rows);
  const auto count = static_cast<double>(classes);
  if (!shares.empty()) {
    const MixupConfig& mixup = config.mixup.value();
    if (mixup.num_classes.value_or(classes) != classes)
      usage_error("\"mixup.num_classes\" is {}, but the model has {}", *mixup.num_classes, classes);
    soft = mix_targets((soft * (1 - mixup.label_smoothing)) + (mixup.label_smoothing / count), shares);
  }
  // ClassyVision's formula for label smoothing differs from PyTorch's.
  return at::cross_entropy_loss(
      rows, (soft.flatten(0, -2) + (config.label_smoothing / count)) / (1 + config.label_smoothing));
}

/// A language model shifts its labels by itself, so only a plain classifier's outputs go to the meters.
Score with_own_loss(const Values& outputs, const Batch& batch) {
  // Under DataParallel there is one loss for each replica.
  const at::Tensor& losses = outputs.back().toTensor();
  Score score{
      .loss = losses.dim() == 0 ? losses : losses.mean(), .samples = batch.samples, .terms = batch.samples};
  if (outputs[1].isTensor() && !outputs[1].toTensor().is_floating_point()) {
    // A padded batch repeats its one sample.
    score.terms =
        count_of_targets(outputs[1].toTensor()) * batch.samples / batch.inputs.front().toTensor().size(0);
  }
  const at::Tensor& target = batch.target;
  if (outputs.front().isTensor() && outputs.front().toTensor().dim() == 2 && target.defined() &&
      target.dim() == 1 && !target.is_floating_point()) {
    score.logits = outputs.front().toTensor().narrow(0, 0, batch.samples);
    score.classes = target.narrow(0, 0, batch.samples);
  }
  return score;
}

}  // namespace

Score score_of(const Config& config, const Values& outputs, const Batch& batch, const MixingShares& shares) {
  if (outputs.size() > 1) return with_own_loss(outputs, batch);
  if (!batch.target.defined())
    usage_error("the data has no targets; save them under the key \"target\", next to \"input\"");
  at::Tensor prediction = outputs.front().toTensor();
  at::Tensor target = batch.target;
  if (prediction.size(0) != target.size(0)) refuse_targets(prediction, target);
  if (batch.samples < target.size(0)) {
    prediction = prediction.narrow(0, 0, batch.samples);
    target = target.narrow(0, 0, batch.samples);
  }

  Score score{.samples = batch.samples, .terms = target.numel()};
  if (target.is_floating_point()) {
    if (prediction.squeeze().sizes() != target.squeeze().sizes()) refuse_targets(prediction, target);
    if (!shares.empty()) target = mix_targets(target, shares);
    score.loss = at::mse_loss(prediction.to(at::kFloat), target.to(at::kFloat).view_as(prediction));
    return score;
  }
  score.logits = with_classes_last(prediction, target);
  score.classes = target.to(at::kLong);
  score.terms = count_of_targets(score.classes);
  score.loss = cross_entropy(config, score.logits, score.classes, shares);
  return score;
}

}  // namespace trainer
