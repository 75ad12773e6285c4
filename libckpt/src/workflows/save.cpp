#include "ckpt/save.hpp"

#include "ckpt/text.hpp"
#include "ckpt/walk.hpp"

#include "formats/hub.hpp"
#include "formats/torch/writer.hpp"
#include "io/bytes.hpp"
#include "io/fail.hpp"
#include "io/staging.hpp"
#include "workflows/flat_weights.hpp"
#include "workflows/write_folder.hpp"

namespace ckpt {
namespace {

namespace fs = std::filesystem;

FilePlan plan_file(const Checkpoint& checkpoint, const SaveOptions& options, Saved& saved) {
  return in_file(checkpoint.origin.name, [&] {
    if (saved.format == OutputFormat::safetensors) {
      Safetensors content = flat_weights(checkpoint, saved.notes);
      saved.tensors = content.tensors.size();
      return plan_safetensors(std::move(content));
    }
    if (checkpoint.metadata.size() > checkpoint.metadata.count("format")) {
      saved.notes.push_back(
          {Note::Level::info, "torch.save has no place for the safetensors metadata; left it out"});
    }
    saved.tensors = list_tensors(checkpoint.root).size();
    return plan_torch_zip(checkpoint.root, options.trim_storages);
  });
}

Saved save_file(const Checkpoint& checkpoint, const fs::path& path, OutputFormat format,
                const SaveOptions& options) {
  if (options.team) bad_request("several processes can share the writing of a folder, but not of one file");
  require_file_target(path, options.overwrite);
  Saved saved{.format = format};
  const FilePlan plan = plan_file(checkpoint, options, saved);
  saved.files = {{path, plan.size()}};
  if (options.dry_run) return saved;
  StagedFile sink(path, options.overwrite, options.sync);
  Executor executor(options.run);
  plan.write(sink, executor);
  sink.commit();
  return saved;
}

Saved save_hub_folder(const Checkpoint& checkpoint, const fs::path& path, const SaveOptions& options) {
  if (options.max_shard_size == 0) bad_request("the shard size must be more than 0");
  const FolderTarget target = require_folder_target(checkpoint.origin, path, options.overwrite);
  Saved saved{.format = OutputFormat::hub};
  const FolderPlan plan = in_file(checkpoint.origin.name, [&] {
    Safetensors content = flat_weights(checkpoint, saved.notes);
    content.metadata.insert_or_assign("format", "pt");
    return plan_hub_folder(content, options.max_shard_size);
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
    return save_file(checkpoint, name, format, replacing);
  });
}

void save_text(std::string_view text, const fs::path& path, bool overwrite) {
  StagedFile file(path, overwrite, false);
  file.write(0, bytes_of(text));
  file.commit();
}

}  // namespace ckpt
