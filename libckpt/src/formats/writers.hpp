// The one list of output formats and shard layouts.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "ckpt/checkpoint.hpp"
#include "ckpt/sharding.hpp"

#include "stream/folder_plan.hpp"

namespace ckpt {

struct OutputTraits {
  OutputFormat format;
  std::string_view name;
  std::string_view extension;
  /// Whether it holds one model's tensors and nothing else. Otherwise it holds any tree.
  bool holds_only_weights = false;
  bool is_folder = false;
};

[[nodiscard]] const OutputTraits& traits_of(OutputFormat format);

/// The format that a name asks for: safetensors for that extension, and otherwise torch.save.
[[nodiscard]] OutputFormat output_format_for(std::string_view name);

struct LayoutRequest {
  std::int64_t world_size = 1;
  std::uint64_t max_shard_size = 0;
  PartitionOrder partition_order = PartitionOrder::largest_first;
};

/// The wrappers that the loader of a layout can find in the model's keys.
enum class LoadableWrappers : std::uint8_t { none, only_ddp, any };

struct LayoutTraits {
  ShardLayout layout;
  std::string_view name;
  /// Whether its files load only at the world size that they were written for.
  bool needs_world_size = false;
  bool takes_shard_size = false;
  /// Whether each file is one rank's, so that the ranks of a running job can write their own.
  bool has_file_per_rank = false;
  /// Whether its loader pairs optimizer state with parameters by name, and not by position.
  bool loads_by_name = false;
  bool keeps_ties = true;
  LoadableWrappers wrappers = LoadableWrappers::any;
  FolderPlan (*plan)(Checkpoint& checkpoint, const LayoutRequest& request) = nullptr;
  /// The lines of Python that load the folder.
  std::string (*recipe)(Checkpoint& checkpoint, const std::string& folder) = nullptr;
};

[[nodiscard]] const LayoutTraits& traits_of(ShardLayout layout);

}  // namespace ckpt
