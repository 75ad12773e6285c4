#pragma once

#include <ATen/core/Tensor.h>

#include "engine/group.hpp"

namespace trainer {

struct Batch {
  at::Tensor input;
  at::Tensor target;  ///< Class numbers.
};

/// One rank's view of a dataset. Samples are dealt out as DistributedSampler deals them.
class Dataset {
 public:
  /// `batch` is this rank's. With `even`, the last round is filled up with repeats, since DDP needs every
  /// rank in each step.
  Dataset(DatasetConfig config, std::int64_t batch, const Group& group, bool even);

  [[nodiscard]] std::int64_t batches() const;
  /// Those of rank 0, which has the most.
  [[nodiscard]] std::int64_t most_batches() const;
  /// Puts the samples in the order of this seed, if the config shuffles.
  void shuffle(std::int64_t seed);
  [[nodiscard]] Batch batch(std::int64_t index) const;

 private:
  void load(const StoredTensors& stored);
  [[nodiscard]] Batch fetch(const at::Tensor& samples) const;

  DatasetConfig config_;
  std::int64_t batch_;
  const Group* group_;
  bool even_;
  Batch stored_;
  std::int64_t size_;
  at::Tensor own_samples_;
};

}  // namespace trainer
