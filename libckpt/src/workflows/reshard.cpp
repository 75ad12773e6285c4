#include "ckpt/reshard.hpp"

#include <algorithm>

#include "ckpt/cast.hpp"
#include "ckpt/prefix.hpp"
#include "ckpt/roles.hpp"
#include "ckpt/text.hpp"
#include "ckpt/walk.hpp"

#include "formats/dcp/dcp.hpp"
#include "formats/deepspeed/deepspeed.hpp"
#include "formats/ranks/ranks.hpp"
#include "io/fail.hpp"
#include "model/names.hpp"
#include "model/roles.hpp"
#include "model/substitute.hpp"
#include "model/weight_kinds.hpp"
#include "workflows/recipes.hpp"
#include "workflows/write_folder.hpp"

namespace ckpt {
namespace {

void require_sensible(const ReshardOptions& options) {
  if (options.layout == ShardLayout::zero && !options.world_size)
    bad_request("ZeroRedundancyOptimizer's files fit one number of ranks; name it with --world-size");
  if (options.world_size.value_or(1) < 1) bad_request("cannot cut for {} ranks", *options.world_size);
  if (options.save.max_shard_size == 0) bad_request("the shard size must be more than 0");
  const bool is_team_of_ranks = options.save.team && options.save.team->size == options.world_size;
  if (options.ranks_hold_shards && (!is_team_of_ranks || options.layout == ShardLayout::deepspeed))
    bad_request("ranks that hold shards write dcp or zero, as a team of the world size");
}

void replace_modules_by_state_dicts(Checkpoint& checkpoint) {
  Substitutes state_dicts;
  for (const Part& part : find_parts(checkpoint.root, Role::module)) {
    state_dicts.emplace(part.value.identity(), state_dict_of(checkpoint.tree, part));
    checkpoint.note(fmt::format("{} is a pickled module; wrote its state dict", path_text(part.path)));
  }
  if (!state_dicts.empty()) checkpoint.root = substitute(checkpoint.root, state_dicts);
}

/// DeepSpeed and get_state_dict name the bare model's parameters. A container can give the latter DDP's
/// prefix.
bool has_unloadable_names(const Checkpoint& checkpoint, ShardLayout layout) {
  if (layout == ShardLayout::zero) return false;
  return std::ranges::any_of(find_parts(checkpoint.root, Role::weights), [&](const Part& part) {
    const Names wrappers = wrappers_in(part.value);
    return !wrappers.empty() && (layout == ShardLayout::deepspeed || wrappers != Names{"module"});
  });
}

void unwrap(Checkpoint& checkpoint) {
  for (const Renamed& renamed : strip_prefix(checkpoint)) {
    if (renamed.changed > 0 && !renamed.optimizer)
      checkpoint.note(fmt::format(R"(the loader names the bare model's parameters, so "{}" is now "{}")",
                                  renamed.example_before, renamed.example_after));
  }
}

void note_what_is_not_kept(Checkpoint& checkpoint, ShardLayout layout) {
  require_no_needed_metadata(checkpoint.metadata);
  if (checkpoint.metadata.size() > checkpoint.metadata.count("format"))
    checkpoint.note("there is no place for the safetensors metadata; left it out");
  if (layout != ShardLayout::dcp) return;
  if (const Names tied = tied_names(list_tensors(checkpoint.root)); !tied.empty())
    checkpoint.note("DCP records no ties, so these are stored as copies: " + list_some(tied));
}

FolderPlan plan_layout(Checkpoint& checkpoint, const ReshardOptions& options) {
  const std::int64_t ranks = options.world_size.value_or(1);
  switch (options.layout) {
    case ShardLayout::dcp: return plan_dcp_folder(checkpoint, ranks, options.save.max_shard_size);
    case ShardLayout::deepspeed: return plan_universal_folder(checkpoint);
    case ShardLayout::zero: return plan_zero_folder(checkpoint, ranks, options.deal);
  }
  bad_request("there is no such layout");
}

}  // namespace

std::string_view shard_layout_name(ShardLayout layout) {
  switch (layout) {
    case ShardLayout::dcp: return "dcp";
    case ShardLayout::deepspeed: return "deepspeed";
    case ShardLayout::zero: return "zero";
  }
  return "unknown";
}

Resharded reshard(Checkpoint& checkpoint, const std::filesystem::path& path, const ReshardOptions& options) {
  require_sensible(options);
  const FolderTarget target = require_folder_target(checkpoint.origin, path, options.save.overwrite,
                                                    holds_optimizer_state(checkpoint.root));
  Resharded result;
  const FolderPlan plan = in_file(checkpoint.origin.name, [&] {
    replace_modules_by_state_dicts(checkpoint);
    const bool is_loaded_by_name = options.layout == ShardLayout::dcp &&
                                   options.order == ParameterOrder::automatic &&
                                   checkpoint.origin.group_order == GroupOrder::unknown;
    arrange_optimizers(
        checkpoint,
        {OptimizerKeys::name, is_loaded_by_name ? ParameterOrder::any : options.order, options.parameters});
    if (options.strip_prefix) strip_prefix(checkpoint, {.keep_inner_modules = true});
    if (has_unloadable_names(checkpoint, options.layout)) unwrap(checkpoint);
    move_to_cpu(checkpoint);
    note_what_is_not_kept(checkpoint, options.layout);
    result.recipe = load_recipe(checkpoint, path, options.layout);
    return plan_layout(checkpoint, options);
  });
  result.tensors = plan.sources.size();
  result.files = plan.entries(path);
  write_folder(plan, checkpoint.origin, target, options.save,
               options.ranks_hold_shards ? Division::by_rank : Division::by_size);
  return result;
}

}  // namespace ckpt
