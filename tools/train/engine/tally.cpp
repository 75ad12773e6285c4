#include "engine/tally.hpp"

#include <set>

#include <ATen/Functions.h>

namespace trainer {

void Tally::add(const Score& score) {
  samples_ += static_cast<double>(score.samples);
  terms_ += static_cast<double>(score.terms);
  if (score.terms > 0) summed_loss_ += score.loss.item<double>() * static_cast<double>(score.terms);
  if (!score.logits.defined()) return;
  std::set<std::int64_t> counted;
  for (const MeterConfig& meter : *meters_) {
    for (const std::int64_t k : meter.topk) {
      if (k > score.logits.size(-1) && !meter.is_optional)
        usage_error("a meter's \"topk\" has {}, but the model has {} classes", k, score.logits.size(-1));
      if (k <= score.logits.size(-1) && counted.insert(k).second)
        hits_[k] +=
            std::get<1>(score.logits.detach().topk(k)).eq(score.classes.unsqueeze(-1)).sum().item<double>();
    }
  }
}

double Tally::samples_per_second() const {
  return samples_ / std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

PhaseReport Tally::report(const Group& group) const {
  const auto over_ranks = [&group](double own) {
    const at::Tensor total = at::full({1}, own, at::kDouble);
    group.sum(total);
    return total.item<double>();
  };
  const double terms = over_ranks(terms_);
  PhaseReport report{.loss = over_ranks(summed_loss_) / terms,
                     .samples_per_second = over_ranks(samples_per_second())};
  for (const auto& [name, topk, is_optional] : *meters_) {
    for (const std::int64_t k : topk) {
      if (over_ranks(hits_.contains(k) ? 1 : 0) == 0) continue;
      const double share = over_ranks(hits_.contains(k) ? hits_.at(k) : 0) / terms;
      report.meters[name][fmt::format("top_{}", k)] =
          name == "precision_at_k" ? share / static_cast<double>(k) : share;
    }
  }
  return report;
}

}  // namespace trainer
