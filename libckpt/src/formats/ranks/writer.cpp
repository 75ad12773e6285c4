#include "formats/torch/writer.hpp"

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "formats/ranks/partition_file.hpp"
#include "formats/ranks/ranks.hpp"
#include "formats/run_parts.hpp"
#include "tensor/partition.hpp"

namespace ckpt {
namespace {

/// What `optimizer.optim.state_dict()` gives on the rank that holds this partition.
Value local_state(Tree& tree, const Groups& groups, const RankPartition& partition) {
  Groups own;
  for (std::size_t group = 0; group < groups.size(); ++group) {
    own.push_back({.settings = groups[group].settings});
    // Without its name: each rank's `param_names` are those of the whole group.
    for (const std::size_t position : partition[group])
      own.back().slots.push_back({.state = groups[group].slots[position].state});
  }
  const Value state = tree.dict();
  write_groups(tree, state, own, KeyedBy::position);
  return state;
}

}  // namespace

FolderPlan plan_zero_folder(Checkpoint& checkpoint, std::int64_t world_size, PartitionOrder order) {
  Tree& tree = checkpoint.tree;
  FolderPlan folder{.sources = list_tensors(checkpoint.root)};
  const RunParts parts = split_run(checkpoint, "ZeroRedundancyOptimizer");
  if (parts.groups.empty())
    bad_request(
        {{Action::choose_layout, "to shard the weights without an optimizer", "dcp"}},
        "this layout partitions optimizer state among ranks, but there is no optimizer state to write");

  const Value whole = tree.dict();
  tree.set(whole, "model", parts.weights);
  for (const auto& [key, value] : parts.rest.dict()) {
    const bool is_taken = key.is_string("model") || key.is_string("optimizer");
    if (is_taken)
      checkpoint.warn(fmt::format(
          "this layout reserves the key \"{0}\", so the other entries under it are now under \"other_{0}\"",
          key.text()));
    whole.dict().set(is_taken ? tree.string("other_" + key.text()) : key, value);
  }
  folder.files.push_back({"model.pt", plan_torch_zip(whole, true)});

  PartitionRecord record{order, world_size};
  std::vector<std::vector<std::int64_t>> sizes;
  for (const Group& group : parts.groups) {
    record.groups.emplace_back();
    sizes.emplace_back();
    for (const Slot& slot : group.slots) {
      record.groups.back().push_back(slot.name);
      sizes.back().push_back(element_count(*slot.shape));
    }
  }
  for (std::int64_t rank = 0;
       const RankPartition& partition : partition_parameters(sizes, world_size, order)) {
    folder.files.push_back({fmt::format("optimizer-rank{}-of-{}.pt", rank, world_size),
                            plan_torch_zip(local_state(tree, parts.groups, partition), true), rank});
    ++rank;
  }
  folder.add_text(std::string(kPartitionFile), partition_file_text(record));
  return folder;
}

}  // namespace ckpt
