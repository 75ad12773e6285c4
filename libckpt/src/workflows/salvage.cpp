#include "workflows/salvage.hpp"

#include <algorithm>

#include "ckpt/roles.hpp"

#include "formats/dcp/dcp.hpp"
#include "formats/deepspeed/deepspeed.hpp"
#include "formats/file.hpp"
#include "formats/hub.hpp"
#include "formats/ranks/ranks.hpp"
#include "io/fail.hpp"
#include "model/lost.hpp"
#include "model/names.hpp"
#include "workflows/open_folder.hpp"
#include "workflows/packed_input.hpp"

namespace ckpt {
namespace {

/// `{model, optimizer}`, with the optimizer lost.
Checkpoint with_weights_of(Checkpoint file, Value weights, const std::string& reason) {
  file.root = file.tree.dict();
  file.tree.set(file.root, "model", weights);
  file.tree.set(file.root, "optimizer", file.tree.tensor(lost_value(reason)));
  return file;
}

/// Outside stage 3, the model's file has all weights, though in the precision of training.
Checkpoint from_deepspeed_model_file(const Folder& folder, const OpenOptions& options,
                                     const std::string& reason) {
  Checkpoint file = read_deepspeed_model_file(folder, options);
  const Value weights = file.root.at("module");
  for (const auto& [key, value] : weights.dict()) {
    const bool is_placeholder = value.is(Kind::tensor) && value.tensor().numel() == 0;
    if (is_placeholder) value.tensor_object().tensor = lost_value(reason);
  }
  file.warn(
      "the weights are those of the model's file, in the precision of training, and not the master weights");
  return with_weights_of(std::move(file), weights, reason);
}

/// Under DDP and ZeroRedundancyOptimizer, any one rank's file may have the whole model.
std::optional<Checkpoint> from_one_rank_file(const Folder& folder, const std::string& reason) {
  for (const std::string& name : folder.listing.files) {
    std::optional<Checkpoint> whole;
    if (!has_checkpoint_extension(name)) continue;
    std::ignore = damage_in([&] {
      Checkpoint file = folder.read(name);
      const std::vector<Part> parts = find_parts(file.root);
      if (holds_one_ranks_parts(file.root) || std::ranges::count(parts, Role::weights, &Part::role) != 1)
        return;
      const Value weights = std::ranges::find(parts, Role::weights, &Part::role)->value;
      if (std::ranges::any_of(keys_of(weights), [](const std::string& key) {
            return key.find("flat_param") != std::string::npos;
          }))
        return;
      file.warn(fmt::format(
          "the model is that of {} alone, which is all of it unless the ranks held different layers", name));
      whole = with_weights_of(std::move(file), weights, reason);
    });
    if (whole) return whole;
  }
  return std::nullopt;
}

Checkpoint salvage_folder(const DirectoryPtr& directory, const OpenOptions& options) {
  std::optional<Checkpoint> opened;
  const std::string reason = damage_in([&] { opened = open(directory, options); });
  if (opened) return std::move(*opened);
  Folder folder(directory);
  folder.is_salvaging = true;
  // Their tensors are listed one by one, so a shard's loss is that of its own tensors.
  const bool lists_tensors = !is_deepspeed_folder(folder) && (is_dcp_folder(folder) || is_hub_folder(folder));
  if (damage_in([&] { opened = open_any_folder(directory, options, /*is_salvaging=*/true); }).empty())
    return std::move(*opened);
  if (is_deepspeed_folder(folder)) opened = from_deepspeed_model_file(folder, options, reason);
  if (!opened && !lists_tensors && has_rank_files(folder)) opened = from_one_rank_file(folder, reason);
  if (!opened) fail(ErrorKind::corrupt, directory->name(), "nothing can be rescued: {}", reason);
  opened->origin.name = directory->name();
  opened->origin.format = is_deepspeed_folder(folder) ? Format::deepspeed : Format::rank_files;
  return std::move(*opened);
}

}  // namespace

Checkpoint salvage(const std::filesystem::path& path, const OpenOptions& options) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored))
    return salvage_folder(disk_directory(path), options);
  const SourcePtr file = file_source(path);
  const std::string head = head_of(*file);
  if (starts_like_checkpoint(head)) return salvage_file(file);
  if (!packed::starts_like_packed(head)) return open(path, options);
  const PackedInput input = open_packed(file, options.base, options.run);
  const FileSet set = input.archive->files();
  Checkpoint out =
      set.is_folder ? salvage_folder(directory_of(set), options) : salvage_file(set.files.at(""));
  out.origin.files = input.inputs;
  out.origin.compression = "ckz";
  return out;
}

}  // namespace ckpt
