#include "workflows/save.hpp"

#include <algorithm>

#include "ckpt/optimizer.hpp"
#include "ckpt/roles.hpp"
#include "ckpt/walk.hpp"

#include "architectures/model_config.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/hub.hpp"
#include "formats/table.hpp"
#include "formats/torch/writer.hpp"
#include "formats/writers.hpp"
#include "ops/group_order.hpp"
#include "pytorch/weight_kinds.hpp"
#include "stream/shared_blocks.hpp"
#include "tree/doubts.hpp"
#include "tree/provenance.hpp"
#include "workflows/flat_weights.hpp"
#include "workflows/packed_neighbours.hpp"
#include "workflows/write_folder.hpp"

namespace ckpt {
namespace {

/// A copy whose optimizers resume correctly in torch.optim, or nothing if the checkpoint's own do.
std::optional<Checkpoint> with_optimizers_arranged(const Checkpoint& checkpoint) {
  if (std::ranges::none_of(find_parts(checkpoint.root, Role::optimizer),
                           [&](const Part& part) { return needs_arranging(part.value, checkpoint); }))
    return std::nullopt;
  Checkpoint copy;
  copy.origin = checkpoint.origin;
  *copy.provenance = *checkpoint.provenance;
  copy.root = copy.tree.copy(checkpoint.root);
  arrange_optimizers(copy);
  return copy;
}

Saved save_file(const Checkpoint& checkpoint, const Location& location, OutputFormat format,
                const SaveOptions& options) {
  if (options.team) bad_request("several processes can share the writing of a folder, but not of one file");
  require_file_target(location, options.overwrite);
  require_not_the_only_base(location);
  const std::string replaced =
      options.overwrite ? options.replaced_version.value_or(version_of(location)) : "";
  Saved saved{.format = format};
  const FilePlan plan = plan_file(checkpoint, options, saved);
  saved.files = {{location.name(), plan.size()}};
  if (options.dry_run) return saved;
  FileOutput output(location, rules_for(location, checkpoint.provenance->inputs, options.sync),
                    exists(location) ? replaced : "");
  Executor executor(options.run);
  if (options.reflink) {
    SharingSink sink(plan, output.sink(), executor);
    plan.write(sink, executor);
    saved.notes.push_back({Note::Level::info, fmt::format("the output shares {}% of its bytes with the input",
                                                          100 * sink.shared_bytes() / plan.size())});
  } else {
    plan.write(output.sink(), executor);
  }
  saved.version = output.commit();
  return saved;
}

/// from_pretrained gives every layer that it does not find fresh random weights, and goes on.
void require_whole_model(const Checkpoint& checkpoint, const Safetensors& content) {
  Names keys;
  std::ranges::transform(content.tensors, std::back_inserter(keys), &NamedTensor::name);
  if (is_adapter(keys))
    bad_request(
        "the checkpoint holds an adapter, such as a LoRA, which from_pretrained would load from a Hub folder "
        "as an "
        "untrained model; write it to a file such as adapter_model.safetensors, or merge it into its base "
        "model first");
  require_frozen_weights(checkpoint, "a Hub folder");
}

/// The folder's own config, or else the input's, describes the dequantized weights once it has lost its
/// `quantization_config`.
void add_plain_config(const Dequantization& done, bool overwrite, FolderTarget& target, FolderPlan& plan) {
  const Location file = target.location / kConfigFile;
  const std::string own = text_or_nothing(file);
  if (own.empty() && done.input_config.empty()) return;
  ModelConfig config(own.empty() ? done.input_config : own);
  if (exists(file)) {
    if (!config.is_quantized()) return;
    require_file_target(file, overwrite || own == done.input_config);
    target.superseded.emplace(kConfigFile, version_of(file));
  }
  config.drop_quantization();
  if (done.dtype) config.set_dtype(*done.dtype);
  plan.add_text(kConfigFile, config.text());
  std::ranges::rotate(plan.files,
                      plan.files.end() - 1);  // the last file is the one that makes the folder open
}

Saved save_hub_folder(const Checkpoint& checkpoint, const Location& location, const SaveOptions& options) {
  if (options.max_shard_size == 0) bad_request("the shard size must be more than 0");
  const Inputs inputs = checkpoint.provenance->inputs;
  FolderTarget target = require_folder_target(inputs, location, options.overwrite, /*has_optimizer=*/false);
  Saved saved{.format = OutputFormat::hub};
  FolderPlan plan = in_file(checkpoint.origin.name, [&] {
    Safetensors content = flat_weights(checkpoint, saved.notes);
    content.metadata.insert_or_assign("format", "pt");
    require_whole_model(checkpoint, content);
    const std::optional<Folder> folder =
        exists(location) ? std::optional(Folder(folder_at(location))) : std::nullopt;
    return plan_hub_folder(content, hub_file_stem(folder ? &*folder : nullptr, inputs),
                           options.max_shard_size);
  });
  if (const auto& done = checkpoint.provenance->dequantized)
    add_plain_config(*done, options.overwrite, target, plan);
  saved.tensors = plan.sources.size();
  saved.files = plan.entries(location);
  if (!exists(location / kConfigFile) && plan.files.front().name != kConfigFile)
    saved.notes.push_back(
        {Note::Level::info, "from_pretrained also needs the model's config.json in the folder"});
  if (!target.superseded.empty())
    saved.notes.push_back(
        {Note::Level::info, "the output takes the place of " + list_some(target.superseded_names())});
  write_folder(plan, inputs, target, options);
  return saved;
}

/// Why replacing the input would lose something, or nothing if it would not.
std::string_view why_not_in_place(const Checkpoint& checkpoint) {
  const FormatTraits& traits = traits_of(checkpoint.origin.format);
  const std::optional<Location>& file = checkpoint.provenance->replaceable_file;
  if (!checkpoint.origin.compression.empty())
    return "replacing it in place would leave it uncompressed, and without anything else that the file holds";
  if (!traits.rewritten_as) return traits.why_not_in_place;
  if (!file) return "it was not opened by its name, so it cannot be replaced in place";
  // What a link points to may be a blob in a cache, which others trust to stay as it is.
  if (entry_at(*file).value_or(StoreEntry()).is_link)
    return "it is a symbolic link, and only the file that it points to can be replaced in place";
  return {};
}

}  // namespace

FilePlan plan_file(const Checkpoint& checkpoint, const SaveOptions& options, Saved& saved) {
  return in_file(checkpoint.origin.name, [&] {
    if (traits_of(saved.format).holds_only_weights) {
      Safetensors content = flat_weights(checkpoint, saved.notes);
      saved.tensors = content.tensors.size();
      return plan_safetensors(std::move(content), options.reflink);
    }
    require_no_needed_metadata(checkpoint.metadata);
    if (checkpoint.metadata.size() > checkpoint.metadata.count("format"))
      saved.notes.push_back(
          {Note::Level::info, "left out the safetensors metadata, for which torch.save has no place"});
    saved.tensors = list_tensors(checkpoint.root).size();
    const std::optional<Checkpoint> arranged = with_optimizers_arranged(checkpoint);
    if (arranged) std::ranges::copy(arranged->notes, std::back_inserter(saved.notes));
    const Value root = arranged ? arranged->root : checkpoint.root;
    return options.reflink ? plan_torch_zip_for_reflink(root, options.trim_storages)
                           : plan_torch_zip(root, options.trim_storages);
  });
}

Saved save(const Checkpoint& checkpoint, const Location& location, const SaveOptions& options) {
  const OutputFormat format = options.format.value_or(output_format_for(location.name()));
  if (traits_of(format).is_folder) return save_hub_folder(checkpoint, location, options);
  Remedies remedies;
  if (const auto& opened = checkpoint.provenance->replaceable_file;
      opened && is_same_file(*opened, location) && why_not_in_place(checkpoint).empty() &&
      traits_of(checkpoint.origin.format).rewritten_as == format)
    remedies.push_back({Action::save_in_place, "instead of an output to replace the input"});
  require_not_an_input(checkpoint.provenance->inputs, location, std::move(remedies));
  return save_file(checkpoint, location, format, options);
}

Saved save(const Checkpoint& checkpoint, ByteSink& sink, const SaveOptions& options) {
  Saved saved{.format = options.format.value_or(OutputFormat::torch)};
  if (traits_of(saved.format).is_folder)
    bad_request("a Hub checkpoint is a folder, so it cannot be written to a ByteSink; save it to a location");
  const FilePlan plan = plan_file(checkpoint, options, saved);
  saved.files = {{"", plan.size()}};
  Executor executor(options.run);
  if (!options.dry_run) plan.write(sink, executor);
  return saved;
}

Saved save_in_place(const Checkpoint& checkpoint, const SaveOptions& options) {
  return in_file(checkpoint.origin.name, [&] {
    const std::optional<OutputFormat> format = traits_of(checkpoint.origin.format).rewritten_as;
    const std::optional<Location>& file = checkpoint.provenance->replaceable_file;
    if (const std::string_view why = why_not_in_place(checkpoint); !why.empty() || !format || !file)
      bad_request("{}; name an output", why);
    if (options.format.value_or(*format) != *format)
      bad_request("replacing it in place cannot change its format; name an output");
    SaveOptions replacing = options;
    replacing.overwrite = true;
    replacing.replaced_version = checkpoint.provenance->file_version;
    return save_file(checkpoint, *file, *format, replacing);
  });
}

}  // namespace ckpt
