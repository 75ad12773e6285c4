#include "formats/megatron/rank_folders.hpp"

#include <algorithm>
#include <array>

#include "ckpt/walk.hpp"

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "formats/megatron/saved_state.hpp"
#include "formats/megatron/stages.hpp"
#include "formats/ranks/agreement.hpp"
#include "tree/paths.hpp"
#include "tree/provenance.hpp"

namespace ckpt::megatron {
namespace {

constexpr const char* kModelFile = "model_optim_rng.pt";
constexpr const char* kDistributedOptimizerFile = "distrib_optim.pt";

/// Every rank of one save has the same value for these.
constexpr auto kSharedArguments = std::to_array<std::string_view>(
    {"tensor_model_parallel_size", "pipeline_model_parallel_size", "expert_model_parallel_size", "num_layers",
     "hidden_size", "seed", "lr", "consumed_train_samples", "save"});

/// With these, a rank's tensors are not the pieces that their names suggest.
constexpr auto kUnjoinable = std::to_array<std::string_view>(
    {"fp8_param_gather", "fp4_param_gather", "moe_mlp_glu_interleave_size", "moe_extended_tp",
     "encoder_tensor_model_parallel_size", "encoder_pipeline_model_parallel_size"});

Names rank_folders_in(const Folder& folder) {
  Names names = folder.listing.folders;
  std::erase_if(names, [](const std::string& name) {
    return !match_numbers(name, "mp_rank_#") && !match_numbers(name, "mp_rank_#_#") &&
           !match_numbers(name, "mp_rank_#_#_#");
  });
  return names;
}

/// Null if the folder has none. The first distributed optimizer had another name for it.
const char* model_file_in(const Folder& rank) {
  for (const char* name : {kModelFile, "model_rng.pt"}) {
    if (rank.has_file(name)) return name;
  }
  return nullptr;
}

std::string rank_folder_name(std::int64_t index, const ParallelSizes& sizes) {
  const RankPlace place = place_of(index, sizes);
  std::string name = fmt::format("mp_rank_{:02}", place.tensor);
  if (sizes.pipeline > 1) name += fmt::format("_{:03}", place.stage);
  if (sizes.expert > 1) name += fmt::format("_{:03}", place.expert);
  return name;
}

/// Sorted names are not in the order of place_of() once a number outgrows its digits.
std::vector<Value> roots_in_rank_order(const Names& folders, const std::vector<Checkpoint>& files,
                                       const ParallelSizes& sizes) {
  const std::int64_t count = checked_multiply(sizes.tensor, checked_multiply(sizes.pipeline, sizes.expert));
  std::vector<Value> roots;
  for (std::int64_t index = 0; index < count; ++index) {
    const std::string name = rank_folder_name(index, sizes);
    const auto found = std::ranges::lower_bound(folders, name);
    if (found == folders.end() || *found != name)
      corrupt("rank {} of {} is missing: there is no {}", index, count, name);
    roots.push_back(files[static_cast<std::size_t>(found - folders.begin())].root);
  }
  if (std::ssize(folders) > count)
    corrupt("the folder has {} ranks' folders, but the run had only {}, so some are from another run",
            folders.size(), count);
  return roots;
}

void require_one_save(const std::vector<Checkpoint>& files) {
  for (const Checkpoint& file : files) {
    const auto require_same = [&](Value own, Value first, std::string_view name) {
      if (repr(own.get(name)) != repr(first.get(name)))
        fail_mixed(file.origin.name,
                   fmt::format("{} is {} in this file, but {} has {}", name, repr(own.get(name)),
                               files.front().origin.name, repr(first.get(name))));
    };
    require_same(file.root, files.front().root, "iteration");
    for (const std::string_view name : kSharedArguments)
      require_same(file.root.get("args"), files.front().root.get("args"), name);
  }
}

/// Each file records its global rank, which grows along every axis of parallelism. Converters give all files
/// the same one.
void doubt_misplaced_ranks(std::span<const Value> roots, const ParallelSizes& sizes, Checkpoint& out) {
  std::vector<std::int64_t> ranks;
  for (const Value root : roots)
    ranks.push_back(SavedArguments(root.get("args")).size_of("rank").value_or(0));
  if (std::ranges::min(ranks) == std::ranges::max(ranks)) return;
  for (std::int64_t index = 0; index < std::ssize(ranks); ++index) {
    const RankPlace place = place_of(index, sizes);
    for (const auto& [position, step] : {std::pair(place.tensor, std::int64_t{1}),
                                         {place.expert, sizes.tensor},
                                         {place.stage, sizes.tensor * sizes.expert}}) {
      if (position == 0) continue;
      const std::int64_t own = ranks[static_cast<std::size_t>(index)];
      const std::int64_t before = ranks[static_cast<std::size_t>(index - step)];
      if (own > before) continue;
      add_doubt(
          out, Doubt::Kind::mixed,
          fmt::format("{} was saved by rank {} and {} by rank {}, so the files seem to have been swapped or "
                      "copied over each other",
                      rank_folder_name(index - step, sizes), before, rank_folder_name(index, sizes), own));
      return;
    }
  }
}

void require_joinable(const SavedArguments& arguments, const ParallelSizes& sizes) {
  constexpr std::string_view kAdvice =
      "mp_rank folders cannot be joined with that; save the run as torch_dist";
  for (const std::string_view name : kUnjoinable) {
    if (arguments.is_on(name)) arguments.refuse(name, kAdvice);
  }
  if (arguments.is_on("num_experts") &&
      arguments.size_of("expert_tensor_parallel_size").value_or(sizes.tensor) != sizes.tensor)
    arguments.refuse("expert_tensor_parallel_size", kAdvice);
  for (const std::string_view name : {"gtp_weight_remat_size", "expert_gtp_weight_remat_size"}) {
    if (arguments.size_of(name) > 1) arguments.refuse(name, kAdvice);
  }
}

/// Only a run without any parallelism has numbered state that is whole.
Value optimizer_of(const Folder& first_rank, Value saved, bool is_only_rank) {
  if (first_rank.has_file(kDistributedOptimizerFile) || first_rank.has_file("optim.pt") ||
      (!saved.get("optimizer").is_none() &&
       SavedArguments(saved.get("args")).is_on("use_distributed_optimizer")))
    refuse_unnamed_optimizer("the flat buffers of the distributed optimizer");
  if (!is_only_rank && !saved.get("optimizer").is_none())
    refuse_unnamed_optimizer("a numbered list for each rank");
  return saved.get("optimizer");
}

}  // namespace

bool has_rank_folders(const Folder& folder) {
  return std::ranges::any_of(rank_folders_in(folder), [&](const std::string& name) {
    const std::optional<Folder> rank = folder.try_folder(name);
    return rank && model_file_in(*rank) != nullptr;
  });
}

std::vector<std::string> rank_folder_members(const Folder& folder) {
  Names members;
  for (const std::string& name : rank_folders_in(folder)) {
    const Folder rank = folder.folder(name);
    for (const std::string& file : rank.listing.files) {
      if (file.ends_with(".pt")) members.push_back(join_path(name, file));
    }
  }
  return members;
}

void read_rank_folders(const Folder& folder, const OpenOptions& options, Checkpoint& out) {
  const Names folders = rank_folders_in(folder);
  Names paths;
  for (const std::string& name : folders) {
    const char* file = model_file_in(folder.folder(name));
    if (file == nullptr)
      corrupt("the folder {} has no {}, so the save or the copy did not finish", name, kModelFile);
    paths.push_back(join_path(name, file));
  }
  std::vector<Checkpoint> files(paths.size());
  read_each(folder, paths, options.run, [&](std::size_t index, Checkpoint& file) {
    if (file.root.get("args").is_none())
      corrupt("the file has no args, which would say how the model was cut");
    announce_samples(file);
    files[index] = std::move(file);
  });
  require_one_save(files);

  const SavedArguments arguments(files.front().root.get("args"));
  const ParallelSizes sizes(arguments);
  require_joinable(arguments, sizes);
  const std::vector<Value> roots = roots_in_rank_order(folders, files, sizes);
  out.origin = {.format = Format::megatron,
                .name = folder.name(),
                .layout = sizes.describe("mp_rank"),
                .world_size = std::ssize(roots)};
  doubt_misplaced_ranks(roots, sizes, out);
  const Value saved = out.tree.copy(roots.front());
  const Value optimizer = options.skip_optimizer
                              ? Value()
                              : optimizer_of(folder.folder(folders.front()), saved, roots.size() == 1);
  set_root(joined_model(roots, options, out), optimizer, saved, out);
}

}  // namespace ckpt::megatron
