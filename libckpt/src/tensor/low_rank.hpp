// Adds the product of two thin matrices to a weight, as LoRA does, while the weight is read.
#pragma once

#include <memory>
#include <optional>

#include "ckpt/tensor.hpp"

namespace ckpt {

/// The factors of one or several updates. They are in memory only while a thread is working on one of them.
class LowRankFactors;

/// `a` is [experts * rank, inputs] and `b` is [outputs, rank * experts], as PEFT stores them. Further axes
/// count towards the second. Each update is `b @ a`, or its transpose if `is_transposed`.
[[nodiscard]] std::shared_ptr<const LowRankFactors> low_rank_factors(Tensor a, Tensor b, std::int64_t experts,
                                                                     bool is_transposed);

struct LowRankUpdate {
  std::shared_ptr<const LowRankFactors> factors;
  std::int64_t expert = 0;
  /// The weight takes the update's rows from this one on.
  std::int64_t first_row = 0;
  float scale = 1;
  /// Rounds the update to the result's dtype before it is added.
  bool is_rounded_first = false;
  /// DoRA gives each output of the sum this norm.
  std::optional<Tensor> magnitudes;
};

/// The sum is taken in float32, in a fixed order, and is rounded to `dtype`. The shapes must fit.
[[nodiscard]] Tensor with_update(const Tensor& weight, LowRankUpdate update, DType dtype);

}  // namespace ckpt
