#pragma once

#include <ATen/core/Tensor.h>

#include "engine/group.hpp"

namespace trainer {

struct Batch {
  at::Tensor input;
  at::Tensor target;  ///< Class numbers.
};

/// One rank's view of a dataset. Samples are assigned to ranks as DistributedSampler assigns them.
class Dataset {
 public:
  /// `batch` is the batch size of this rank. With `even`, samples are repeated until all ranks have the same
  /// number, because DDP needs every rank in each step.
  Dataset(DatasetConfig config, std::int64_t batch, const Group& group, bool even);

  [[nodiscard]] std::int64_t batches() const;
  /// The number of batches of rank 0, which has the most.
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
