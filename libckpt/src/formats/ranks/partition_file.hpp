// `deal.json` records what the rank files do not: the parameter groups, the order in which parameters were
// assigned to ranks, and the world size.
#pragma once

#include <string>

#include "ckpt/checkpoint.hpp"
#include "ckpt/sharding.hpp"

namespace ckpt {

constexpr std::string_view kPartitionFile = "deal.json";

struct PartitionRecord {
  PartitionOrder order = PartitionOrder::largest_first;
  std::int64_t world_size = 1;
  ParameterGroups groups;
};

[[nodiscard]] std::string partition_file_text(const PartitionRecord& record);
[[nodiscard]] PartitionRecord read_partition_file(const ByteSource& file);

}  // namespace ckpt
