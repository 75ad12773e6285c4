#include "ckpt/save.hpp"

#include <algorithm>

#include "ckpt/optimizer.hpp"
#include "ckpt/roles.hpp"
#include "ckpt/text.hpp"
#include "ckpt/walk.hpp"

#include "formats/hub.hpp"
#include "formats/torch/writer.hpp"
#include "io/bytes.hpp"
#include "io/fail.hpp"
#include "io/staging.hpp"
#include "model/doubts.hpp"
#include "model/weight_kinds.hpp"
#include "ops/group_order.hpp"
#include "workflows/flat_weights.hpp"
#include "workflows/packed_neighbours.hpp"
#include "workflows/write_folder.hpp"

namespace ckpt {
namespace {

namespace fs = std::filesystem;

/// A copy whose optimizers resume correctly in torch.optim; nullopt if the checkpoint's own do.
std::optional<Checkpoint> with_optimizers_arranged(const Checkpoint& checkpoint) {
  if (std::ranges::none_of(find_parts(checkpoint.root, Role::optimizer),
                           [&](const Part& part) { return needs_arranging(part.value, checkpoint.origin); }))
    return std::nullopt;
  Checkpoint copy{.origin = checkpoint.origin};
  copy.root = copy.tree.copy(checkpoint.root);
  arrange_optimizers(copy);
  return copy;
}

FilePlan plan_file(const Checkpoint& checkpoint, const SaveOptions& options, Saved& saved) {
  return in_file(checkpoint.origin.name, [&] {
    if (saved.format == OutputFormat::safetensors) {
      Safetensors content = flat_weights(checkpoint, saved.notes);
      saved.tensors = content.tensors.size();
      return plan_safetensors(std::move(content));
    }
    require_no_needed_metadata(checkpoint.metadata);
    if (checkpoint.metadata.size() > checkpoint.metadata.count("format")) {
      saved.notes.push_back(
          {Note::Level::info, "torch.save has no place for the safetensors metadata; left it out"});
    }
    saved.tensors = list_tensors(checkpoint.root).size();
    const std::optional<Checkpoint> arranged = with_optimizers_arranged(checkpoint);
    if (arranged) std::ranges::copy(arranged->notes, std::back_inserter(saved.notes));
    return plan_torch_zip(arranged ? arranged->root : checkpoint.root, options.trim_storages);
  });
}

Saved save_file(const Checkpoint& checkpoint, const fs::path& path, OutputFormat format,
                const SaveOptions& options) {
  if (options.team) bad_request("several processes can share the writing of a folder, but not of one file");
  require_file_target(path, options.overwrite);
  require_not_the_only_base(path);
  Saved saved{.format = format};
  const FilePlan plan = plan_file(checkpoint, options, saved);
  saved.files = {{path, plan.size()}};
  if (options.dry_run) return saved;
  StagedFile sink(path, options.overwrite, options.sync, access_of(checkpoint.origin));
  if (options.replaced_version) sink.expect_version(*options.replaced_version);
  Executor executor(options.run);
  plan.write(sink, executor);
  saved.version = sink.commit();
  return saved;
}

/// from_pretrained gives every layer that it does not find fresh random weights, and goes on.
void require_whole_model(const Checkpoint& checkpoint, const Safetensors& content) {
  Names keys;
  std::ranges::transform(content.tensors, std::back_inserter(keys), &NamedTensor::name);
  if (is_adapter(keys))
    bad_request(
        "it holds an adapter, such as a LoRA, which from_pretrained would load from a Hub folder as an "
        "untrained model; write it to a file such as adapter_model.safetensors, or merge it into its base "
        "model first");
  require_frozen_weights(checkpoint.origin, "a Hub folder");
}

Saved save_hub_folder(const Checkpoint& checkpoint, const fs::path& path, const SaveOptions& options) {
  if (options.max_shard_size == 0) bad_request("the shard size must be more than 0");
  const FolderTarget target =
      require_folder_target(checkpoint.origin, path, options.overwrite, /*has_optimizer=*/false);
  Saved saved{.format = OutputFormat::hub};
  const FolderPlan plan = in_file(checkpoint.origin.name, [&] {
    Safetensors content = flat_weights(checkpoint, saved.notes);
    content.metadata.insert_or_assign("format", "pt");
    require_whole_model(checkpoint, content);
    const std::optional<Folder> folder =
        target.exists ? std::optional(Folder(disk_directory(target.path))) : std::nullopt;
    return plan_hub_folder(content, hub_file_stem(folder ? &*folder : nullptr, checkpoint.origin),
                           options.max_shard_size);
  });
  saved.tensors = plan.sources.size();
  saved.files = plan.entries(path);
  if (!path_exists(target.path / "config.json"))
    saved.notes.push_back(
        {Note::Level::info, "from_pretrained also needs the model's config.json in the folder"});
  if (const std::vector<std::string> old(target.superseded.begin(), target.superseded.end()); !old.empty())
    saved.notes.push_back({Note::Level::info, "this takes the place of " + list_some(old)});
  write_folder(plan, checkpoint.origin, target, options);
  return saved;
}

OutputFormat format_in_place(const Origin& origin) {
  if (!origin.compression.empty()) bad_request("--in-place would leave it uncompressed; name an output");
  switch (origin.format) {
    case Format::torch_zip: return OutputFormat::torch;
    case Format::safetensors: return OutputFormat::safetensors;
    case Format::torchscript: bad_request("--in-place would lose the archive's code; name an output");
    case Format::torch_legacy:
    case Format::torch_tar:
      bad_request(
          "--in-place would change the format to a zip, which PyTorch before 1.6 cannot read; name an "
          "output");
    default: bad_request("--in-place replaces one file, not a folder of them; name an output");
  }
}

}  // namespace

std::string_view output_format_name(OutputFormat format) {
  switch (format) {
    case OutputFormat::torch: return "torch";
    case OutputFormat::safetensors: return "safetensors";
    case OutputFormat::hub: return "hub";
  }
  return "unknown";
}

OutputFormat output_format_for(const fs::path& path) {
  return path.native().ends_with(".safetensors") ? OutputFormat::safetensors : OutputFormat::torch;
}

Saved save(const Checkpoint& checkpoint, const fs::path& path, const SaveOptions& options) {
  const OutputFormat format = options.format.value_or(output_format_for(path));
  if (format == OutputFormat::hub) return save_hub_folder(checkpoint, path, options);
  require_not_an_input(checkpoint.origin, path);
  return save_file(checkpoint, path, format, options);
}

Saved save(const Checkpoint& checkpoint, ByteSink& sink, const SaveOptions& options) {
  Saved saved{.format = options.format.value_or(OutputFormat::torch)};
  if (saved.format == OutputFormat::hub) bad_request("a Hub checkpoint is a folder, and a sink is one file");
  const FilePlan plan = plan_file(checkpoint, options, saved);
  saved.files = {{"", plan.size()}};
  Executor executor(options.run);
  if (!options.dry_run) plan.write(sink, executor);
  return saved;
}

Saved save_in_place(const Checkpoint& checkpoint, const SaveOptions& options) {
  const std::string& name = checkpoint.origin.name;
  return in_file(name, [&] {
    const OutputFormat format = format_in_place(checkpoint.origin);
    if (options.format.value_or(format) != format)
      bad_request("--in-place cannot change the format; name an output");
    // What a link points to may be a blob in a cache, which others trust to stay as it is.
    if (std::error_code ignored; fs::is_symlink(name, ignored)) {
      bad_request("it is a symbolic link; name the file that it points to, or an output");
    }
    SaveOptions replacing = options;
    replacing.overwrite = true;
    if (!checkpoint.origin.file_version.empty()) replacing.replaced_version = checkpoint.origin.file_version;
    return save_file(checkpoint, name, format, replacing);
  });
}

void save_text(std::string_view text, const fs::path& path, bool overwrite, const Origin& source) {
  StagedFile file(path, overwrite, false, access_of(source));
  file.write(0, bytes_of(text));
  file.commit();
}

}  // namespace ckpt
