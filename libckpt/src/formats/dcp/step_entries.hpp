// Nothing in a data file says which save it is from, but the optimizer's step counts are spread over them
// all.
#pragma once

#include <span>
#include <vector>

#include "formats/dcp/items.hpp"

namespace ckpt::dcp {

class StepEntries {
 public:
  explicit StepEntries(std::span<const Entry> entries);

  /// The first and the last count of each optimizer in each file.
  [[nodiscard]] std::span<const Entry* const> sample() const { return sample_; }

  /// Throws, or adds a doubt, if the files are from different saves. It reads all counts only if those of the
  /// sample differ, since files from two saves could not agree there.
  void require_one_save(Items& items, Checkpoint& out) const;

 private:
  std::vector<const Entry*> all_;
  std::vector<const Entry*> sample_;
};

}  // namespace ckpt::dcp
