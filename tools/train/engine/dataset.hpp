#pragma once

#include <set>

#include "engine/samples.hpp"

namespace trainer {

/// One rank's view of a dataset. Samples are assigned to ranks as DistributedSampler assigns them.
class Dataset {
 public:
  enum class Purpose : std::uint8_t {
    /// Samples are repeated until all ranks have the same number, because DDP needs every rank in each step.
    training,
    /// Each sample counts once. Batches get a size that the model takes, and are padded if they must be.
    evaluation,
  };

  /// `batch` is the batch size of this rank.
  Dataset(DatasetConfig config, const ModelConfig& model, std::int64_t batch, const Group& group,
          Purpose purpose);

  [[nodiscard]] std::int64_t batches() const { return batches_of(own_samples_.size(0)); }
  /// The number of batches of the rank that has the most.
  [[nodiscard]] std::int64_t most_batches() const;
  /// The sizes of the full batches and of the last one.
  [[nodiscard]] std::set<std::int64_t> batch_sizes() const;
  /// Puts the samples in the order of this seed, if the config shuffles.
  void shuffle(std::int64_t seed);
  [[nodiscard]] Batch batch(std::int64_t index) const;

 private:
  /// What becomes of the samples that do not fill a last batch.
  enum class Remainder : std::uint8_t {
    smaller_batch,
    padded,
    /// Each fills a batch of its own with copies, since padding would distort the loss that a model computes.
    one_by_one,
  };

  [[nodiscard]] std::int64_t batches_of(std::int64_t samples) const;
  [[nodiscard]] at::Tensor prepared(at::Tensor input, const Feed& feed) const;

  DatasetConfig config_;
  std::vector<Feed> feeds_;
  SamplesPtr samples_;
  std::int64_t batch_;
  const Group* group_;
  Purpose purpose_;
  Remainder remainder_ = Remainder::smaller_batch;
  std::int64_t size_ = 0;
  at::Tensor own_samples_;
};

}  // namespace trainer
