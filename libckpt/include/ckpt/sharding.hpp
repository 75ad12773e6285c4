// The arithmetic of FSDP and ZeRO, for programs that hold one rank's share of a model.
#pragma once

#include <cstdint>
#include <vector>

#include "ckpt/tensor.hpp"

namespace ckpt {

/// Positions along dimension 0.
struct Rows {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// A rank's part of `rows`, as FSDP2 cuts them: 5 over 4 ranks are 2, 2, 1 and 0.
[[nodiscard]] Rows shard_rows(std::int64_t rows, std::int64_t rank, std::int64_t world_size);

/// Those rows of a tensor, read on demand. Verifying them verifies the whole.
[[nodiscard]] Tensor rows_of(const Tensor& whole, Rows rows);

/// Stands for a tensor of `rows` rows, of which this process holds only `shard`, from row `first` on.
/// Reading any other row throws.
[[nodiscard]] Tensor whole_of_shard(const Tensor& shard, std::int64_t first, std::int64_t rows);

/// Whole parameters go one by one to the rank with the fewest elements so far. This is their order in a
/// group.
enum class PartitionOrder : std::uint8_t {
  largest_first,  ///< As in torch's ZeroRedundancyOptimizer.
  as_given,       ///< As in FairScale's OSS and ClassyVision.
};

}  // namespace ckpt
