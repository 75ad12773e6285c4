#include "ckpt/reshard.hpp"

#include <algorithm>

#include "ckpt/cast.hpp"
#include "ckpt/prefix.hpp"
#include "ckpt/roles.hpp"
#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/writers.hpp"
#include "ops/wrappers.hpp"
#include "pytorch/names.hpp"
#include "pytorch/roles.hpp"
#include "pytorch/weight_kinds.hpp"
#include "tree/paths.hpp"
#include "tree/provenance.hpp"
#include "tree/substitute.hpp"
#include "workflows/write_folder.hpp"

namespace ckpt {
namespace {

void require_sensible(const ReshardOptions& options) {
  const LayoutTraits& layout = traits_of(options.layout);
  if (layout.needs_world_size && !options.world_size)
    bad_request({{Action::give_rank_count, "with the number of ranks that will resume"}},
                "the {} layout loads only at the world size that it is written for", layout.name);
  if (options.world_size.value_or(1) < 1)
    bad_request("the world size must be at least 1, and is {}", *options.world_size);
  if (options.save.max_shard_size == 0) bad_request("the shard size must be more than 0");
  const bool is_team_of_ranks = options.save.team && options.save.team->size == options.world_size;
  if (options.ranks_hold_shards && (!is_team_of_ranks || !layout.has_file_per_rank))
    bad_request(
        "ranks that hold shards can write only dcp or zero, and their number must equal the output's world "
        "size");
}

void replace_modules_by_state_dicts(Checkpoint& checkpoint) {
  Substitutes state_dicts;
  for (const Part& part : find_parts(checkpoint.root, Role::module)) {
    state_dicts.emplace(part.value.identity(), state_dict_of(checkpoint.tree, part));
    checkpoint.note(fmt::format("{} is a pickled module; wrote its state dict", path_text(part.path)));
  }
  if (!state_dicts.empty()) checkpoint.root = substitute(checkpoint.root, state_dicts);
}

bool has_unloadable_names(const Checkpoint& checkpoint, LoadableWrappers loadable) {
  if (loadable == LoadableWrappers::any) return false;
  return std::ranges::any_of(find_parts(checkpoint.root, Role::weights), [&](const Part& part) {
    const Names wrappers = wrappers_in(part.value);
    return !wrappers.empty() && (loadable == LoadableWrappers::none || wrappers != Names{"module"});
  });
}

void unwrap(Checkpoint& checkpoint) {
  for (const Renamed& renamed : strip_prefix(checkpoint)) {
    if (renamed.changed > 0 && !renamed.optimizer)
      checkpoint.note(fmt::format(R"(the loader expects keys without wrappers, so "{}" is now "{}")",
                                  renamed.example_before, renamed.example_after));
  }
}

void note_what_is_not_kept(Checkpoint& checkpoint, const LayoutTraits& layout) {
  require_no_needed_metadata(checkpoint.metadata);
  if (checkpoint.metadata.size() > checkpoint.metadata.count("format"))
    checkpoint.note("left out the safetensors metadata, for which the layout has no place");
  if (layout.keeps_ties) return;
  if (const Names tied = tied_names(list_tensors(checkpoint.root)); !tied.empty())
    checkpoint.note("the layout cannot record tied weights, so these are stored as copies: " +
                    list_some(tied));
}

}  // namespace

Resharded reshard(Checkpoint& checkpoint, const Location& location, const ReshardOptions& options) {
  require_sensible(options);
  const LayoutTraits& layout = traits_of(options.layout);
  const FolderTarget target =
      require_folder_target(checkpoint.provenance->inputs, location, options.save.overwrite,
                            holds_optimizer_state(checkpoint.root));
  Resharded result;
  const FolderPlan plan = in_file(checkpoint.origin.name, [&] {
    replace_modules_by_state_dicts(checkpoint);
    const bool is_loaded_by_name = layout.loads_by_name && options.order == ParameterOrder::automatic &&
                                   checkpoint.provenance->group_order == GroupOrder::unknown;
    arrange_optimizers(
        checkpoint,
        {OptimizerKeys::name, is_loaded_by_name ? ParameterOrder::any : options.order, options.parameters});
    if (options.strip_prefix) strip_prefix(checkpoint, {.keep_inner_modules = true});
    if (has_unloadable_names(checkpoint, layout.wrappers)) unwrap(checkpoint);
    move_to_cpu(checkpoint);
    note_what_is_not_kept(checkpoint, layout);
    result.recipe = layout.recipe(checkpoint, location.name());
    return layout.plan(
        checkpoint, {options.world_size.value_or(1), options.save.max_shard_size, options.partition_order});
  });
  result.tensors = plan.sources.size();
  result.files = plan.entries(location);
  write_folder(plan, checkpoint.provenance->inputs, target, options.save,
               options.ranks_hold_shards ? Division::by_rank : Division::by_size);
  return result;
}

}  // namespace ckpt
