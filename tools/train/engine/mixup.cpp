#include "engine/mixup.hpp"

#include <algorithm>
#include <cmath>

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include "ckpt/tensor.hpp"

namespace trainer {
namespace {

/// The rows or the columns of CutMix's box.
struct Extent {
  std::int64_t first = 0;
  std::int64_t end = 0;
};

/// One draw of how to mix.
class Mixture {
 public:
  Mixture(const MixupConfig& config, const at::Tensor& batch, at::Generator& generator) {
    const auto happens = [&](double probability) {
      return at::rand({}, generator).item<double>() < probability;
    };
    if (!happens(config.mix_prob)) return;
    is_cut_ = config.cutmix_alpha > 0 && (config.alpha == 0 || happens(config.switch_prob));
    share_ = at::_sample_dirichlet(at::full({2}, is_cut_ ? config.cutmix_alpha : config.alpha, at::kDouble),
                                   generator)[0]
                 .item<double>();
    if (!is_cut_) return;
    rows_ = draw_extent(config, batch.size(-2), generator);
    columns_ = draw_extent(config, batch.size(-1), generator);
    if (config.correct_lam || config.cutmix_minmax)
      share_ = 1 - (static_cast<double>((rows_.end - rows_.first) * (columns_.end - columns_.first)) /
                    static_cast<double>(batch.size(-2) * batch.size(-1)));
  }

  [[nodiscard]] double share() const { return share_; }

  [[nodiscard]] at::Tensor mixed(const at::Tensor& own, const at::Tensor& partner) const {
    if (!is_cut_) return (own * share_) + (partner * (1 - share_));
    const auto box = [this](const at::Tensor& image) {
      return image.slice(-2, rows_.first, rows_.end).slice(-1, columns_.first, columns_.end);
    };
    const at::Tensor result = own.clone();
    box(result).copy_(box(partner));
    return result;
  }

 private:
  [[nodiscard]] Extent draw_extent(const MixupConfig& config, std::int64_t size,
                                   at::Generator& generator) const {
    const auto draw = [&](std::int64_t low, std::int64_t high) {
      return at::randint(low, std::max(high, low + 1), {}, generator, at::kLong).item<std::int64_t>();
    };
    const auto part = [size](double fraction) {
      return static_cast<std::int64_t>(static_cast<double>(size) * fraction);
    };
    if (config.cutmix_minmax) {
      const std::int64_t length =
          draw(part(config.cutmix_minmax->front()), part(config.cutmix_minmax->back()));
      const std::int64_t first = draw(0, size - length);
      return {first, first + length};
    }
    const std::int64_t half = part(std::sqrt(1 - share_)) / 2;
    const std::int64_t centre = draw(0, size);
    return {std::max<std::int64_t>(centre - half, 0), std::min(centre + half, size)};
  }

  double share_ = 1;
  bool is_cut_ = false;
  Extent rows_;
  Extent columns_;
};

}  // namespace

MixingShares mix_inputs(const MixupConfig& config, at::Tensor& batch, at::Generator& generator) {
  const std::int64_t size = batch.size(0);
  if (size % 2 != 0) usage_error("\"mixup\" needs an even batch size, but a batch has {} samples", size);
  if (!batch.is_floating_point()) usage_error("\"mixup\" cannot mix tokens");
  if (config.cutmix_alpha > 0 && batch.dim() < 3)
    usage_error("CutMix needs images, but a sample has the shape {}",
                ckpt::shape_text(batch.sizes().slice(1).vec()));

  if (config.mode == MixupConfig::Mode::batch) {
    const Mixture mixture(config, batch, generator);
    batch = mixture.mixed(batch, batch.flip(0));
    return {mixture.share()};
  }
  std::vector<Mixture> mixtures;
  std::vector<at::Tensor> samples;
  MixingShares shares;
  for (std::int64_t index = 0; index < size; ++index) {
    const std::int64_t partner = size - 1 - index;
    const bool follows_partner = config.mode == MixupConfig::Mode::pair && partner < index;
    mixtures.push_back(follows_partner ? mixtures[static_cast<std::size_t>(partner)]
                                       : Mixture(config, batch, generator));
    samples.push_back(mixtures.back().mixed(batch[index], batch[partner]));
    shares.push_back(mixtures.back().share());
  }
  batch = at::stack(samples);
  return shares;
}

at::Tensor mix_targets(const at::Tensor& targets, const MixingShares& shares) {
  if (shares.size() == 1) return (targets * shares.front()) + (targets.flip(0) * (1 - shares.front()));
  std::vector<std::int64_t> shape(static_cast<std::size_t>(targets.dim()), 1);
  shape.front() = -1;
  const at::Tensor own = at::tensor(shares, at::kDouble).to(at::kFloat).view(shape);
  return (targets * own) + (targets.flip(0) * (1 - own));
}

}  // namespace trainer
