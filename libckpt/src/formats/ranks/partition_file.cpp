#include "formats/ranks/partition_file.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "codecs/json.hpp"

namespace ckpt {
namespace {

constexpr std::int64_t kVersion = 1;
constexpr std::string_view kLargestFirst = "largest-first";
constexpr std::string_view kAsGiven = "as-given";

}  // namespace

std::string partition_file_text(const PartitionRecord& record) {
  Tree tree;
  const Value groups = tree.list();
  for (const std::vector<std::string>& names : record.groups) {
    const Value group = groups.items().emplace_back(tree.list());
    for (const std::string& name : names) group.items().push_back(tree.string(name));
  }
  const Value root = tree.dict();
  tree.set(root, "version", Value::integer(kVersion));
  tree.set(root, "order",
           tree.string(record.order == PartitionOrder::largest_first ? kLargestFirst : kAsGiven));
  tree.set(root, "world_size", Value::integer(record.world_size));
  tree.set(root, "groups", groups);
  return to_json(root, true);
}

PartitionRecord read_partition_file(const ByteSource& file) {
  return in_file(file.name(), [&] {
    Tree tree;
    const Value root = parse_json(file.read_all(), tree);
    if (const std::int64_t version = root.at("version").as_integer(); version != kVersion)
      unsupported(
          "the file has format version {}, but only version {} is supported; upgrade to a newer release",
          version, kVersion);
    const std::string& order = root.at("order").text();
    if (order != kLargestFirst && order != kAsGiven)
      corrupt(R"(the partition order is "{}", but it must be "{}" or "{}")", order, kLargestFirst, kAsGiven);
    PartitionRecord record{order == kAsGiven ? PartitionOrder::as_given : PartitionOrder::largest_first,
                           root.at("world_size").as_integer()};
    for (const Value group : root.at("groups").items())
      std::ranges::transform(group.items(), std::back_inserter(record.groups.emplace_back()), &Value::text);
    return record;
  });
}

}  // namespace ckpt
