#pragma once

#include <unordered_map>

#include "ckpt/sharding.hpp"

#include "engine/models.hpp"

namespace trainer {

/// Cuts a model's parameters along dimension 0. Each then holds this rank's rows, as does its gradient,
/// except between gather() and release(). So the optimizer, the EMA and loading need not know of sharding.
class Shards {
 public:
  /// The model must be the same on all ranks.
  Shards(const Model& model, const Group& group);

  /// Makes the layer's parameters whole, with no gradient yet.
  void gather(const Layer& layer);
  /// Frees them again. Gradients that they got are averaged over the ranks, and added to the shards' own.
  /// Without `reduces`, which is a fault on purpose, each rank keeps its own.
  void release(const Layer& layer, bool reduces = true);

  /// For an evaluation, in which some ranks run out of batches first: they pass an undefined input.
  [[nodiscard]] at::Tensor evaluate(const Model& model, at::Tensor input);

  struct Cut {
    ckpt::Shape shape;  ///< Of the whole.
    ckpt::Rows own;
  };
  /// Null for a tensor that is no parameter of the model.
  [[nodiscard]] const Cut* cut_of(const at::Tensor& parameter) const;

 private:
  /// Gloo needs equal pieces, so both tensors have room for the rows that the last ranks lack.
  struct Sharded {
    Cut cut;
    at::Tensor own;
    /// Autograd keeps views of it from the forward pass. So it stays, and its memory comes and goes.
    at::Tensor whole;
    at::Tensor own_gradient;  // while the parameter is whole
  };

  [[nodiscard]] at::Tensor scatter_mean(const Sharded& sharded, at::Tensor gradient, bool reduces) const;

  const Group* group_;
  std::unordered_map<const void*, Sharded> parameters_;
};

}  // namespace trainer
