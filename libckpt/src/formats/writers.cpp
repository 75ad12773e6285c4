#include "formats/writers.hpp"

#include <algorithm>
#include <array>

#include "formats/dcp/dcp.hpp"
#include "formats/deepspeed/deepspeed.hpp"
#include "formats/ranks/ranks.hpp"
#include "formats/recipes.hpp"

namespace ckpt {
namespace {

constexpr auto kOutputFormats = std::to_array<OutputTraits>({
    {.format = OutputFormat::torch, .name = "torch", .extension = ".pth"},
    {.format = OutputFormat::safetensors,
     .name = "safetensors",
     .extension = ".safetensors",
     .holds_only_weights = true},
    {.format = OutputFormat::hub, .name = "hub", .holds_only_weights = true, .is_folder = true},
});

// DeepSpeed and get_state_dict name the bare model's parameters. A container can give the latter DDP's
// prefix.
constexpr auto kLayouts = std::to_array<LayoutTraits>({
    {.layout = ShardLayout::dcp,
     .name = "dcp",
     .takes_shard_size = true,
     .has_file_per_rank = true,
     .loads_by_name = true,
     .keeps_ties = false,
     .wrappers = LoadableWrappers::only_ddp,
     .plan =
         [](Checkpoint& checkpoint, const LayoutRequest& request) {
           return plan_dcp_folder(checkpoint, request.world_size, request.max_shard_size);
         },
     .recipe = dcp_recipe},
    {.layout = ShardLayout::deepspeed,
     .name = "deepspeed",
     .wrappers = LoadableWrappers::none,
     .plan = [](Checkpoint& checkpoint,
                const LayoutRequest& /*request*/) { return plan_universal_folder(checkpoint); },
     .recipe = deepspeed_recipe},
    {.layout = ShardLayout::zero,
     .name = "zero",
     .needs_world_size = true,
     .has_file_per_rank = true,
     .plan =
         [](Checkpoint& checkpoint, const LayoutRequest& request) {
           return plan_zero_folder(checkpoint, request.world_size, request.partition_order);
         },
     .recipe = zero_recipe},
});

}  // namespace

const OutputTraits& traits_of(OutputFormat format) {
  return *std::ranges::find(kOutputFormats, format, &OutputTraits::format);
}

const LayoutTraits& traits_of(ShardLayout layout) {
  return *std::ranges::find(kLayouts, layout, &LayoutTraits::layout);
}

std::string_view output_format_name(OutputFormat format) {
  return traits_of(format).name;
}

std::string_view shard_layout_name(ShardLayout layout) {
  return traits_of(layout).name;
}

OutputFormat output_format_for(std::string_view name) {
  return name.ends_with(traits_of(OutputFormat::safetensors).extension) ? OutputFormat::safetensors
                                                                        : OutputFormat::torch;
}

}  // namespace ckpt
