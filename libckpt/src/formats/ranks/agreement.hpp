// What is not sharded is taken from rank 0, which is right only if the other ranks have the same.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "ckpt/checkpoint.hpp"

#include "pytorch/names.hpp"

namespace ckpt {

/// The bytes of a few elements from the tensor's start, middle and end; empty if it has no data.
[[nodiscard]] std::string sample_of(const Tensor& tensor);
/// Nullopt for a tensor that a damaged file has lost, which may be equal to any other.
using Sample = std::optional<std::string>;
[[nodiscard]] Sample sample_unless_lost(const Tensor& tensor);
[[nodiscard]] inline bool may_be_equal(const Sample& one, const Sample& other) {
  return !one || !other || one == other;
}
/// Announces the reads of sample_of() for all tensors of a file.
void announce_samples(const Checkpoint& file);

/// Whether a tensor cannot be a buffer or a metric, which each rank may keep for itself.
[[nodiscard]] bool is_surely_a_parameter(std::string_view path, DType dtype, const Shape& shape);
[[nodiscard]] bool is_batch_statistic(std::string_view key);
/// Adds a doubt about a tensor that should be the same on all ranks, but differs.
void doubt_tensor_by_rank(std::string_view path, Checkpoint& out);
/// Warns that only rank 0's copy is kept of values that differ by rank.
void warn_of_values_by_rank(const Names& paths, Checkpoint& out);

/// A summary of one rank's file, enough to tell whether another rank's file is from the same save.
class Fingerprint {
 public:
  /// With `sliced`, the state dicts hold flat slices, whose values are meant to differ.
  Fingerprint(const Checkpoint& file, bool sliced);

  /// Throws unless this rank agrees with the first. Returns the paths of tensors that differ, but may be
  /// buffers, which each rank keeps for itself.
  [[nodiscard]] Names require_like(const Fingerprint& first) const;

 private:
  struct Entry {
    std::string layout;
    Sample sample = "";
    bool is_parameter = false;
  };
  using Entries = std::map<std::string, Entry>;

  void compare_entries(const std::string& path, const Entries& own, const Entries& first,
                       const std::string& first_file, Names& differing) const;

  std::string file_;
  std::map<std::string, std::string> counters_;
  std::map<std::string, Entries> state_dicts_;
  std::map<std::string, Sample> loose_samples_;
  std::set<std::string> optimizers_;
};

}  // namespace ckpt
