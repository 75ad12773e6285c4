// Helpers for programs in which each rank holds a shard of a model, as in FSDP and ZeRO. These functions may
// be called from any thread.
#pragma once

#include <cstdint>
#include <vector>

#include "ckpt/tensor.hpp"

namespace ckpt {

/// A range of indices along dimension 0.
struct Rows {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// Returns the rows that FSDP2 gives to a rank. For example, 4 ranks get 2, 2, 1 and 0 of 5 rows. Throws
/// ErrorKind::bad_request if `rows` is negative or `rank` is not in [0, world_size).
[[nodiscard]] Rows shard_rows(std::int64_t rows, std::int64_t rank, std::int64_t world_size);

/// Returns a lazy view of some rows of a tensor. Calling verify() on the view verifies the whole tensor.
/// Throws ErrorKind::bad_request for a scalar, or if the rows are out of range.
[[nodiscard]] Tensor rows_of(const Tensor& whole, Rows rows);

/// Returns a tensor with `rows` rows, of which this process holds only `shard`, starting at row `first`. Use
/// it with ReshardOptions::ranks_hold_shards.
///
/// Throws ErrorKind::bad_request if the shard is a scalar or does not fit. Reading a row outside the shard
/// throws the same.
[[nodiscard]] Tensor whole_of_shard(const Tensor& shard, std::int64_t first, std::int64_t rows);

/// A sharded optimizer assigns each parameter in turn to the rank that has the fewest elements so far. This
/// is the order in which it takes the parameters of a group.
enum class PartitionOrder : std::uint8_t {
  largest_first,  ///< As in torch's ZeroRedundancyOptimizer.
  as_given,       ///< As in FairScale's OSS and ClassyVision.
};

}  // namespace ckpt
