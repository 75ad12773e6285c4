#include "workflows/salvage.hpp"

#include <algorithm>

#include "ckpt/roles.hpp"

#include "codecs/decompress.hpp"
#include "formats/dcp/dcp.hpp"
#include "formats/deepspeed/deepspeed.hpp"
#include "formats/file.hpp"
#include "formats/hub.hpp"
#include "formats/lone_file.hpp"
#include "formats/ranks/ranks.hpp"
#include "io/fail.hpp"
#include "model/lost.hpp"
#include "model/names.hpp"
#include "workflows/open.hpp"
#include "workflows/open_folder.hpp"
#include "workflows/packed_input.hpp"

namespace ckpt {
namespace {

void mark_lost(Checkpoint& checkpoint, std::string_view key, const std::string& reason) {
  checkpoint.tree.set(checkpoint.root, key, checkpoint.tree.tensor(lost_value(reason)));
}

/// With a rank missing, the others' optimizer state may as well look ambiguous as damaged.
std::string refusal_of(const std::function<void()>& work, const std::string& folder) {
  try {
    return damage_in(work, folder);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::ambiguous) throw;
    return error.message().substr(0, error.message().find(';'));
  }
}

/// The one whole state dict of a rank's file; None if it has slices, or several.
Value whole_model_in(const Checkpoint& file) {
  const std::vector<Part> models = find_parts(file.root, Role::weights);
  if (holds_one_ranks_parts(file.root) || models.size() != 1) return {};
  const Value weights = models.front().value;
  const auto is_flat = [](const std::string& key) { return key.find("flat_param") != std::string::npos; };
  return std::ranges::any_of(keys_of(weights), is_flat) ? Value() : weights;
}

/// Under DDP and ZeroRedundancyOptimizer, every rank's file may have the whole model.
std::optional<Checkpoint> from_one_rank_file(const Folder& folder) {
  std::optional<Checkpoint> first;
  for (const std::string& name : folder.listing.files) {
    Checkpoint file;
    if (!has_checkpoint_extension(name) || !damage_in([&] { file = folder.read(name); }).empty()) continue;
    const Value weights = whole_model_in(file);
    if (weights.is_none()) continue;
    if (first && keys_of(first->root.at("model")) != keys_of(weights))
      return std::nullopt;  // each has its own layers
    if (first) continue;
    file.root = file.tree.dict();
    file.tree.set(file.root, "model", weights);
    file.warn(fmt::format(
        "the model is that of {} alone, which is all of it unless the missing ranks held other layers",
        name));
    file.origin.name = folder.name();
    file.origin.format = Format::rank_files;
    first = std::move(file);
  }
  return first;
}

/// Rank files open without a model, where nothing records that there was one.
Checkpoint with_nothing_overlooked(Checkpoint checkpoint) {
  if (checkpoint.origin.format == Format::rank_files &&
      std::ranges::all_of(find_parts(checkpoint.root),
                          [](const Part& part) { return part.role == Role::optimizer; }))
    mark_lost(checkpoint, "model", "no file holds it");
  return checkpoint;
}

Checkpoint salvage_folder(const DirectoryPtr& directory, const OpenOptions& options) {
  std::optional<Checkpoint> opened;
  const std::string reason = refusal_of(
      [&] {
        Checkpoint whole = open_folder(directory, options, /*is_salvaging=*/false);
        if (options.world_size > whole.origin.world_size.value_or(INT64_MAX))
          corrupt("it has the files of only {} of {} ranks", *whole.origin.world_size, *options.world_size);
        opened = std::move(whole);
      },
      directory->name());
  if (!opened)
    std::ignore = refusal_of([&] { opened = open_folder(directory, options, /*is_salvaging=*/true); }, {});
  if (opened && options.world_size > opened->origin.world_size.value_or(INT64_MAX)) opened.reset();
  if (opened) return with_nothing_overlooked(std::move(*opened));

  Folder folder(directory);
  folder.is_salvaging = true;
  if (!is_deepspeed_folder(folder) && !is_dcp_folder(folder) && has_rank_files(folder)) {
    OpenOptions weights_only = options;
    weights_only.skip_optimizer = true;
    if (!refusal_of([&] { opened = open_folder(directory, weights_only, /*is_salvaging=*/true); }, {})
             .empty())
      opened = from_one_rank_file(folder);
  }
  if (!opened) fail(ErrorKind::corrupt, directory->name(), "nothing can be rescued: {}", reason);
  mark_lost(*opened, "optimizer", reason);
  if (options.world_size) opened->origin.world_size = options.world_size;
  return std::move(*opened);
}

Checkpoint salvage_path(const std::filesystem::path& path, const OpenOptions& options) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored))
    return salvage_folder(disk_directory(path), options);
  const auto salvage_lone = [&](const SourcePtr& plain) {
    Checkpoint out = salvage_file(plain);
    std::ignore = damage_in([&] { doubt_if_one_shard(out, Surroundings(path), options); });
    return out;
  };
  const SourcePtr file = file_source(path);
  const std::string head = head_of(*file);
  if (starts_like_checkpoint(head)) return salvage_lone(file);
  if (starts_like_zstd(head)) {
    Checkpoint out = salvage_lone(unzstd_to_spill(file));
    out.origin.compression = "zstd";
    return out;
  }
  if (!packed::starts_like_packed(head))
    return is_hub_index(*file) ? open_hub_index(path, options) : salvage_file(file);

  const PackedInput input = open_packed(file, options.base, options.run);
  const FileSet set = input.archive->files();
  Checkpoint out =
      set.is_folder ? salvage_folder(directory_of(set), options) : salvage_lone(set.files.at(""));
  out.origin.files = input.inputs;
  out.origin.compression = "ckz";
  return out;
}

}  // namespace

Checkpoint salvage(const std::filesystem::path& path, const OpenOptions& options) {
  return accepted(salvage_path(path, options), options);
}

}  // namespace ckpt
