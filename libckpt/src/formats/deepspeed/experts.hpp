#pragma once

// Mixtures of experts. Files number the experts globally, and each rank numbers its own from 0.

#include <cstdint>
#include <map>
#include <string>

#include "formats/deepspeed/stage.hpp"

namespace ckpt::deepspeed {

/// Adds the tensors of the expert files to the weights, each layer's after its gate.
void add_experts(const Stage& stage);

class ExpertNames {
 public:
  explicit ExpertNames(Value weights);
  /// The whole model's name for a parameter that one of `expert_ranks` ranks calls `local`.
  [[nodiscard]] std::string global(const std::string& local, std::int64_t expert_rank,
                                   std::int64_t expert_ranks) const;

 private:
  std::map<std::string, std::int64_t, std::less<>> experts_by_layer_;
};

}  // namespace ckpt::deepspeed
