#pragma once

#include <optional>
#include <unordered_map>

#include "engine/group.hpp"

namespace trainer {

/// The tensors and the settings of one batch norm layer. Any of the tensors may be undefined.
struct BatchNormLayer {
  at::Tensor weight;
  at::Tensor bias;
  at::Tensor running_mean;
  at::Tensor running_var;
  double momentum = 0.1;
  double epsilon = 1e-5;
};

/// The ranks over which batch norm takes its statistics. By default each rank takes its own.
struct BatchNormSync {
  const Group* group = nullptr;
  std::int64_t group_size = 1;  ///< Consecutive ranks form groups of this size.
};

/// Runs all batch norm layers of one model.
class Normalizer {
 public:
  explicit Normalizer(BatchNormSync sync) : sync_(sync) {}

  [[nodiscard]] at::Tensor normalize(const at::Tensor& input, BatchNormLayer layer, bool is_training);

  /// The number of batches that each layer has seen, by the identity of its running mean.
  using BatchCounts = std::unordered_map<const void*, std::int64_t>;
  /// Between these two calls, each layer that runs forgets its statistics, and then keeps the plain average
  /// over its batches.
  void start_averaging() { counts_.emplace(); }
  [[nodiscard]] BatchCounts stop_averaging() { return std::exchange(counts_, {}).value(); }

 private:
  [[nodiscard]] at::Tensor normalize_over_ranks(const at::Tensor& input, const BatchNormLayer& layer) const;

  BatchNormSync sync_;
  std::optional<BatchCounts> counts_;
};

}  // namespace trainer
