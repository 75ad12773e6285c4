#pragma once

#include <unordered_map>

#include "ckpt/sharding.hpp"

#include "engine/models.hpp"

namespace trainer {

/// Shards a model's parameters along dimension 0. Except between gather() and release(), each parameter and
/// its gradient hold only this rank's rows, so the optimizer, the EMA and loading can ignore sharding.
class Shards {
 public:
  /// The model must be the same on all ranks.
  Shards(const Model& model, const Group& group);

  /// Gathers the layer's full parameters from all ranks. They start without a gradient.
  void gather(const Layer& layer);
  /// Frees the full parameters. Their gradients are averaged over the ranks, and added to the shards'
  /// gradients. `reduces = false` skips the averaging, as a negative control for `ckpt verify`.
  void release(const Layer& layer, bool reduces = true);

  /// A forward pass for evaluation. A rank that has run out of batches passes no inputs.
  [[nodiscard]] Values evaluate(const Model& model, Values inputs);

  struct Cut {
    ckpt::Shape shape;  ///< The shape of the full parameter.
    ckpt::Rows own;
  };
  /// Returns null for a tensor that is not a parameter of the model.
  [[nodiscard]] const Cut* cut_of(const at::Tensor& parameter) const;

 private:
  /// Gloo needs pieces of equal size, so `own` and `whole` are padded with the rows that the last ranks lack.
  struct Sharded {
    Cut cut;
    at::Tensor own;
    /// Autograd keeps views of this tensor from the forward pass, so only its memory is freed
    /// and reallocated.
    at::Tensor whole;
    at::Tensor own_gradient;  // while the parameter is whole
  };

  [[nodiscard]] at::Tensor scatter_mean(const Sharded& sharded, at::Tensor gradient, bool reduces) const;

  const Group* group_;
  std::unordered_map<const void*, Sharded> parameters_;
};

}  // namespace trainer
