#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "formats/deepspeed/stage.hpp"
#include "tensor/pieces.hpp"

namespace ckpt::deepspeed {

/// Optimizer files record neither their rank nor their run. But outside stage 3 the model file has a rounded
/// copy of the master weights, and a few elements show whether a file holds what it should.
class Agreement {
 public:
  explicit Agreement(const Stage& stage) : stage_(stage) {}

  /// Chooses samples of each rank's part of a parameter; `files` are those of the ranks among which its flat
  /// buffer is partitioned.
  void sample(const NamedTensor& master, Stripes stripes, std::span<const std::string> files);
  /// Throws if some files disagree with the model file, or all do and so does the optimizer's step count.
  void require_one_save(std::optional<std::int64_t> optimizer_step) const;

 private:
  struct Sample {
    NamedTensor master;
    Tensor stored;
    std::int64_t first = 0;
    std::int64_t count = 0;
  };

  struct Evidence {
    int samples = 0;
    int differing_samples = 0;
    int differing_elements = 0;
    std::string example;
  };

  static Evidence compare(std::span<const Sample> samples);

  const Stage& stage_;
  std::map<std::string, std::vector<Sample>> by_file_;
};

/// A difference of one unit in the last place is allowed, as not every kernel rounds to the nearest.
[[nodiscard]] bool is_rounding_of(double stored, DType dtype, double master);

/// What the optimizer's step count should be, according to the model file.
[[nodiscard]] std::optional<std::int64_t> steps_taken(const Stage& stage);

}  // namespace ckpt::deepspeed
