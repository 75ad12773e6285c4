// Numbers the layers of pipeline stages and the experts of expert ranks as one model does.
#pragma once

#include <span>

#include "ckpt/open_options.hpp"

#include "formats/megatron/saved_state.hpp"

namespace ckpt::megatron {

struct RankPlace {
  std::int64_t tensor = 0;
  std::int64_t stage = 0;
  std::int64_t expert = 0;
};

/// The ranks are counted by stage, then by expert rank, and then by tensor rank.
[[nodiscard]] RankPlace place_of(std::int64_t index, const ParallelSizes& sizes);

/// The state dict of the model without parallelism, from what each rank saved, in the order of place_of().
[[nodiscard]] Value joined_model(std::span<const Value> ranks, const OpenOptions& options, Checkpoint& out);

}  // namespace ckpt::megatron
