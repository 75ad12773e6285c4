#include "engine/tally.hpp"

#include <set>

#include <ATen/Functions.h>

namespace trainer {
namespace {

std::set<std::int64_t> all_k(const std::vector<MeterConfig>& meters) {
  std::set<std::int64_t> all;
  for (const MeterConfig& meter : meters) all.insert(meter.topk.begin(), meter.topk.end());
  return all;
}

}  // namespace

void Tally::add(const at::Tensor& logits, const at::Tensor& target, double loss) {
  samples_ += static_cast<double>(target.size(0));
  targets_ += static_cast<double>(target.numel());
  summed_loss_ += loss * static_cast<double>(target.numel());
  for (const std::int64_t k : all_k(*meters_)) {
    if (k > logits.size(-1))
      usage_error("a meter's \"topk\" has {}, but the model has {} classes", k, logits.size(-1));
    hits_[k] += std::get<1>(logits.detach().topk(k)).eq(target.unsqueeze(-1)).sum().item<double>();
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
  const double targets = over_ranks(targets_);
  PhaseReport report{.loss = over_ranks(summed_loss_) / targets,
                     .samples_per_second = over_ranks(samples_per_second())};
  for (const auto& [name, topk] : *meters_) {
    for (const std::int64_t k : topk) {
      const double share = over_ranks(hits_.contains(k) ? hits_.at(k) : 0) / targets;
      report.meters[name][fmt::format("top_{}", k)] =
          name == "precision_at_k" ? share / static_cast<double>(k) : share;
    }
  }
  return report;
}

}  // namespace trainer
