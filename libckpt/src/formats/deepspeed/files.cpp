#include "formats/deepspeed/files.hpp"

#include <algorithm>
#include <ranges>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/deepspeed/deepspeed.hpp"
#include "formats/file.hpp"
#include "pytorch/names.hpp"
#include "tree/paths.hpp"
#include "tree/provenance.hpp"

namespace ckpt::deepspeed {
namespace {

bool is_state_file(const std::string& name) {
  return name.ends_with("_states.pt");
}

bool is_tag(const Folder& folder) {
  return std::ranges::any_of(folder.listing.files, [](const std::string& name) {
    return name.find("mp_rank_") != std::string::npos && is_state_file(name);
  });
}

Names tags_in(const Folder& folder) {
  Names tags = folder.listing.folders;
  std::erase_if(tags, [&](const std::string& name) {
    const std::optional<Folder> inner = folder.try_folder(name);
    return !inner || !is_tag(*inner);
  });
  return tags;
}

void add_files_below(const Folder& folder, const std::string& path, Names& names) {
  for (const std::string& name : folder.listing.files) names.push_back(join_path(path, name));
  for (const std::string& name : folder.listing.folders)
    add_files_below(folder.folder(name), join_path(path, name), names);
}

void add_files_of_tag(const Folder& tag, const std::string& path, Names& names) {
  for (const std::string& name : tag.listing.files | std::views::filter(is_state_file))
    names.push_back(join_path(path, name));
  if (tag.has_folder("zero")) add_files_below(tag.folder("zero"), join_path(path, "zero"), names);
}

void add_rank(RankFiles& files, std::int64_t rank, const std::string& name) {
  const auto [known, is_new] = files.emplace(rank, name);
  if (!is_new)
    corrupt("the files {} and {} are for the same rank, so they are from different runs", known->second,
            name);
}

/// The first file of each rank, whatever its model-parallel rank.
RankFiles all_ranks_of(const std::map<std::int64_t, RankFiles>& files) {
  RankFiles all;
  for (const RankFiles& some : files | std::views::values) all.insert(some.begin(), some.end());
  return all;
}

/// Under Ulysses, older versions name a file for its sequence-parallel rank as if that were a model-parallel
/// one. The ranks share one partition, though, so no data-parallel rank appears twice.
bool are_sequence_parallel(const std::map<std::int64_t, RankFiles>& optimizers) {
  std::size_t files = 0;
  for (const RankFiles& some : optimizers | std::views::values) files += some.size();
  return optimizers.size() > 1 && all_ranks_of(optimizers).size() == files;
}

/// Suggests the tag that is likely the newest. Longer names come later, as global_step1000 after
/// global_step900.
Remedies remedy_to_choose_among(const Names& tags) {
  if (tags.empty()) return {};
  const auto order = [](const std::string& tag) { return std::pair(tag.size(), std::string_view(tag)); };
  return {{Action::choose_tag, "or another tag to open it", *std::ranges::max_element(tags, {}, order)}};
}

/// The tag's training step; -1 if it cannot be read, which is no reason to refuse another tag.
std::int64_t steps_of(const Folder& tag) {
  try {
    const Files files(tag);
    if (files.models.empty()) return -1;
    return tag.read(files.models.begin()->second.begin()->second).root.at("global_steps").as_integer();
  } catch (const Error&) {
    return -1;
  }
}

void warn_of_newer_tag(const Folder& folder, const Names& tags, const std::string& chosen, Checkpoint& out) {
  if (tags.size() < 2) return;
  Names model_files;
  for (const std::string& tag : tags) {
    const Folder inner = folder.folder(tag);
    for (const std::string& name : {model_file_name(0), rank_file_name(0, 0, "model")}) {
      if (inner.has_file(name)) model_files.push_back(join_path(tag, name));
    }
  }
  folder.announce(model_files);
  std::map<std::string, std::int64_t> steps;
  for (const std::string& tag : tags) steps[tag] = steps_of(folder.folder(tag));
  const auto& [newest, most] =
      *std::ranges::max_element(steps, {}, [](const auto& entry) { return entry.second; });
  if (most <= steps[chosen]) return;
  out.warn(fmt::format("`latest` names {} (step {}), which is not the newest tag: {} is at step {}", chosen,
                       steps[chosen], newest, most),
           {{Action::choose_tag, "to open the newest tag", newest}});
}

}  // namespace

Files::Files(const Folder& tag) {
  // A universal folder for all stages has its one model file under both names.
  const bool is_for_all_stages = tag.has_folder("zero") && tag.has_file(model_file_name(0));
  for (const std::string& name : tag.listing.files) {
    std::optional<std::vector<std::int64_t>> numbers;
    const auto is = [&](std::string_view pattern) {
      return (numbers = match_numbers(name, pattern)).has_value();
    };
    if (is("mp_rank_#_model_states.pt")) {
      add_rank(models[numbers->at(0)], 0, name);
    } else if (is("zero_pp_rank_#_mp_rank_#_model_states.pt")) {
      if (is_for_all_stages) continue;
      add_rank(models[numbers->at(1)], numbers->at(0), name);
      has_model_per_rank = true;
    } else if (is("zero_pp_rank_#_mp_rank_#_optim_states.pt") ||
               is("bf16_zero_pp_rank_#_mp_rank_#_optim_states.pt")) {
      add_rank(optimizers[numbers->at(1)], numbers->at(0), name);
    } else if (is("layer_#_expert_#_mp_rank_#_model_states.pt")) {
      experts.emplace(std::pair(numbers->at(0), numbers->at(1)), name);
    } else if (is("layer_#-model_states.pt") || is("layer_#-model_#-model_states.pt")) {
      layers.emplace(numbers->at(0), name);
      has_split_layers = has_split_layers || (numbers->size() > 1 && numbers->at(1) > 0);
    } else if (is("expp_rank_#_mp_rank_#_optim_states.pt")) {
      has_expert_optimizers = true;
    }
  }
  if (are_sequence_parallel(optimizers)) {
    optimizers = {{0, all_ranks_of(optimizers)}};
    if (!models.empty()) models = {{0, all_ranks_of(models)}};
  }
}

Names Files::names() const {
  Names all;
  const auto add = [&all](const auto& files) {
    std::ranges::copy(files | std::views::values, std::back_inserter(all));
  };
  std::ranges::for_each(models | std::views::values, add);
  std::ranges::for_each(optimizers | std::views::values, add);
  add(experts);
  add(layers);
  return all;
}

bool is_layout_key(std::string_view key) {
  constexpr auto kLayoutKeys = std::to_array<std::string_view>(
      {"module", "optimizer", "buffer_names", "param_shapes", "frozen_param_shapes", "frozen_param_fragments",
       "shared_params", "sparse_tensor_module_names", "csr_tensor_module_names", "dp_world_size",
       "mp_world_size", "checkpoint_parallel_dimensions", "num_experts", "ds_autoep_layers",
       "universal_checkpoint_info"});
  return std::ranges::count(kLayoutKeys, key) > 0;
}

std::string model_file_name(std::int64_t stage) {
  return fmt::format("mp_rank_{:02}_model_states.pt", stage);
}

std::string rank_file_name(std::int64_t stage, std::int64_t rank, std::string_view kind) {
  return fmt::format("zero_pp_rank_{}_mp_rank_{:02}_{}_states.pt", rank, stage, kind);
}

Folder choose_tag(const Folder& folder, const OpenOptions& options, Checkpoint& out) {
  if (is_tag(folder) && (!options.tag || ('/' + folder.name()).ends_with('/' + *options.tag))) return folder;
  const Names tags = tags_in(folder);
  out.provenance->is_one_of_several = tags.size() > 1;
  const std::string known = tags.empty() ? "none" : list_some(tags, 8);
  if (options.tag) {
    const std::string tag = options.tag->substr(0, options.tag->find_last_not_of('/') + 1);
    if (std::ranges::count(tags, tag) == 0)
      bad_request(remedy_to_choose_among(tags), "the folder has no tag \"{}\" (its tags: {})", tag, known);
    return folder.folder(tag);
  }
  for (const std::string pointer : {"latest", "latest_universal"}) {
    if (!folder.has_file(pointer)) continue;
    const std::string tag(trimmed(head_of(*folder.directory->file(pointer))));
    if (std::ranges::count(tags, tag) == 0) {
      corrupt(remedy_to_choose_among(tags),
              "`{}` names the tag \"{}\", which is missing from the folder (its tags: {})", pointer, tag,
              known);
    }
    warn_of_newer_tag(folder, tags, tag, out);
    return folder.folder(tag);
  }
  if (tags.size() != 1)
    ambiguous(remedy_to_choose_among(tags),
              "the folder has no `latest` file to say which tag to open (its tags: {})", known);
  return folder.folder(tags.front());
}

}  // namespace ckpt::deepspeed

std::vector<std::string> ckpt::deepspeed_members(const Folder& folder) {
  Names names;
  if (deepspeed::is_tag(folder)) {
    deepspeed::add_files_of_tag(folder, {}, names);
    return names;
  }
  for (const char* pointer : {"latest", "latest_universal"}) {
    if (folder.has_file(pointer)) names.emplace_back(pointer);
  }
  for (const std::string& tag : deepspeed::tags_in(folder))
    deepspeed::add_files_of_tag(folder.folder(tag), tag, names);
  return names;
}

bool ckpt::is_deepspeed_folder(const Folder& folder) {
  return deepspeed::is_tag(folder) || !deepspeed::tags_in(folder).empty();
}
