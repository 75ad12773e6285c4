#include "ckpt/sharding.hpp"

#include <algorithm>
#include <numeric>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "tensor/partition.hpp"
#include "tensor/rank_loads.hpp"
#include "tensor/source.hpp"

namespace ckpt {
namespace {

/// Row `n` of this tensor is row `n + shift` of another.
class ShiftedRows final : public Tensor::Source {
 public:
  ShiftedRows(Tensor other, std::int64_t shift, std::int64_t rows)
      : Source(other.dtype(), with_rows(other.shape(), rows)),
        other_(std::move(other)),
        shift_(shift * contiguous_strides(shape()).front()) {}

  void read(std::int64_t first, std::span<std::byte> out) const override { other_.read(first + shift_, out); }

  void will_read(std::int64_t first, std::int64_t count) const override {
    other_.source().will_read(first + shift_, count);
  }
  void list_storages(std::vector<const Storage*>& out) const override { other_.source().list_storages(out); }
  bool has_data() const override { return other_.has_data(); }
  bool scattered() const override { return other_.source().scattered(); }

 private:
  static Shape with_rows(Shape shape, std::int64_t rows) {
    shape.front() = rows;
    return shape;
  }

  Tensor other_;
  std::int64_t shift_;  // in elements
};

std::int64_t row_count(const Tensor& tensor) {
  if (tensor.shape().empty()) bad_request("a scalar has no rows");
  return tensor.shape().front();
}

void require_inside(Rows rows, std::int64_t all) {
  if (rows.first < 0 || rows.count < 0 || rows.count > all - rows.first)
    bad_request("cannot take {} rows starting at row {}: the tensor has {} rows", rows.count, rows.first,
                all);
}

}  // namespace

Rows shard_rows(std::int64_t rows, std::int64_t rank, std::int64_t world_size) {
  if (rows < 0 || rank < 0 || rank >= world_size)
    bad_request(
        "cannot compute the shard of rank {} for a world size of {} and {} rows; the rank must be "
        "below the world size, and no number may be negative",
        rank, world_size, rows);
  const std::int64_t most = divide_up(rows, world_size);
  const std::int64_t first = std::min(rank * most, rows);
  return {first, std::min(most, rows - first)};
}

Tensor rows_of(const Tensor& whole, Rows rows) {
  require_inside(rows, row_count(whole));
  return Tensor(std::make_shared<ShiftedRows>(whole, rows.first, rows.count));
}

Tensor whole_of_shard(const Tensor& shard, std::int64_t first, std::int64_t rows) {
  require_inside({first, row_count(shard)}, rows);
  return Tensor(std::make_shared<ShiftedRows>(shard, -first, rows));
}

std::vector<RankPartition> partition_parameters(const std::vector<std::vector<std::int64_t>>& sizes,
                                                std::int64_t world_size, PartitionOrder order) {
  if (world_size < 1)
    bad_request("cannot assign parameters to {} ranks; the world size must be at least 1", world_size);
  std::vector<RankPartition> partitions(static_cast<std::size_t>(world_size), RankPartition(sizes.size()));
  RankLoads loads(partitions.size());
  for (std::size_t group = 0; group < sizes.size(); ++group) {
    const auto size_at = [&](std::size_t position) { return sizes[group][position]; };
    std::vector<std::size_t> positions(sizes[group].size());
    std::iota(positions.begin(), positions.end(), 0);
    if (order == PartitionOrder::largest_first) std::ranges::stable_sort(positions, std::greater(), size_at);
    for (const std::size_t position : positions)
      partitions[loads.give(size_at(position)).rank][group].push_back(position);
  }
  return partitions;
}

}  // namespace ckpt
