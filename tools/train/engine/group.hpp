#pragma once

#include <vector>

#include <ATen/core/Tensor.h>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "run.hpp"

namespace trainer {

/// The ranks of a run. With one rank there is no network, and every operation leaves its tensors as they are.
class Group {
 public:
  explicit Group(const Rendezvous& rendezvous);

  [[nodiscard]] std::int64_t rank() const { return rank_; }
  [[nodiscard]] std::int64_t size() const { return size_; }
  /// Null with one rank.
  [[nodiscard]] const c10::intrusive_ptr<c10d::ProcessGroup>& process_group() const { return process_group_; }

  [[nodiscard]] const ckpt::Team& team() const { return team_; }

  /// Sums over the ranks in place, without autograd.
  void sum(const at::Tensor& tensor) const;
  /// A mean that gradients flow back through, over this rank's group of `group_size` consecutive ranks. All
  /// ranks must call it.
  [[nodiscard]] at::Tensor differentiable_mean(const at::Tensor& tensor, std::int64_t group_size) const;
  /// Overwrites the tensors with rank 0's values.
  void broadcast(const std::vector<at::Tensor>& tensors) const;
  /// Overwrites each tensor with the values of the rank that it is paired with.
  void broadcast(const std::vector<std::pair<at::Tensor, std::int64_t>>& tensors) const;
  /// Concatenates every rank's `own` into `whole`.
  void all_gather(at::Tensor whole, at::Tensor own) const;
  /// Sums `whole` over the ranks, and stores this rank's piece of the sum in `own`.
  void reduce_scatter(at::Tensor own, at::Tensor whole) const;
  /// Stacks every rank's tensor along a new first dimension.
  [[nodiscard]] at::Tensor stack(const at::Tensor& tensor) const;
  void barrier() const;

 private:
  std::int64_t rank_;
  std::int64_t size_;
  ckpt::Team team_;
  c10::intrusive_ptr<c10d::ProcessGroup> process_group_;
};

}  // namespace trainer
