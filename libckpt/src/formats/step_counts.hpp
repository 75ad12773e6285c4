#pragma once

#include <map>
#include <string>

#include "ckpt/checkpoint.hpp"

namespace ckpt {

/// The step counts of one optimizer whose parameters are spread over several files.
/// Counts may differ by parameter, but if they differ exactly by file, the files are from different saves.
class StepCounts {
 public:
  void add(const std::string& file, const std::string& tensor, double step);
  /// Throws if a file is from another save. One that holds a single count only raises a doubt.
  void require_one_save(Checkpoint& out) const;

 private:
  struct InFile {
    std::string first_tensor;
    double step = 0;
    std::size_t counts = 0;
  };

  std::map<std::string, InFile> by_file_;
  bool varies_within_a_file_ = false;
};

}  // namespace ckpt
