// `deal.json`, which says what rank files do not: which parameters were dealt, how, and to how many ranks.
#pragma once

#include <string>

#include "ckpt/checkpoint.hpp"
#include "ckpt/sharding.hpp"

namespace ckpt {

constexpr std::string_view kDealFile = "deal.json";

struct Deal {
  PartitionOrder order = PartitionOrder::largest_first;
  std::int64_t world_size = 1;
  ParameterGroups groups;
};

[[nodiscard]] std::string deal_text(const Deal& deal);
[[nodiscard]] Deal read_deal(const ByteSource& file);

}  // namespace ckpt
