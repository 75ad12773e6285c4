// What is not sharded is taken from rank 0, which is right only if the other ranks have the same.
#pragma once

#include <map>
#include <set>
#include <string>

#include "ckpt/checkpoint.hpp"

#include "model/names.hpp"

namespace ckpt {

/// A few elements from the start, the middle and the end; nothing if they are not real numbers.
[[nodiscard]] std::string sample_of(const Tensor& tensor);

/// The little about one rank's file that shows whether it belongs with another.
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
    std::string sample;
    bool is_parameter = false;
  };
  using Entries = std::map<std::string, Entry>;

  void compare_entries(const std::string& path, const Entries& own, const Entries& first,
                       const std::string& first_file, Names& differing) const;

  std::string file_;
  std::map<std::string, std::string> counters_;
  std::map<std::string, Entries> state_dicts_;
  std::map<std::string, std::string> loose_samples_;
  std::set<std::string> optimizers_;
};

}  // namespace ckpt
