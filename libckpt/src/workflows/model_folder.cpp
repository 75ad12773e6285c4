#include "workflows/model_folder.hpp"

#include <algorithm>
#include <array>
#include <ranges>

#include "base/fail.hpp"
#include "formats/hub.hpp"
#include "formats/runs/step_folders.hpp"
#include "io/locations.hpp"
#include "ops/lora_config.hpp"
#include "workflows/write_folder.hpp"

namespace ckpt {
namespace {

void add_small_file(ModelFolder& folder, const std::string& name, std::string text) {
  folder.others.insert_or_assign(name, memory_source(name, std::move(text)));
}

void require_no_training_state(const Location& location) {
  if (!is_folder(location)) return;
  const Directory::Listing listing = folder_at(location)->list();
  const auto is_state = [](const std::string& name) {
    return name == kTrainerState || name.starts_with("optimizer.");
  };
  if (const auto found = std::ranges::find_if(listing.files, is_state); found != listing.files.end())
    fail(ErrorKind::bad_request, location.name(),
         "the folder holds a run's {}, and a run is never replaced; name another folder", *found);
  for (const std::string& name : listing.folders) {
    if (std::ranges::any_of(
            std::array{"checkpoint-#", "checkpoint_#", "global_step#", "global_step_#", "step-#", "iter_#"},
            [&](const char* step) { return match_numbers(name, step).has_value(); }))
      fail(ErrorKind::bad_request, location.name(),
           "the folder holds a run's {}, and a run is never replaced; name another folder", name);
  }
}

/// An older tokenizer or chat template that stayed would be loaded with the new model.
void supersede_companions(FolderTarget& target, const ModelFolder& folder, Inputs inputs, bool overwrite) {
  Names names = target.listing.files;
  std::erase_if(names,
                [](const std::string& name) { return !companion_kind(name) && name != kAdapterConfigFile; });
  std::ranges::copy(folder.others | std::views::keys, std::back_inserter(names));
  for (const std::string& name : names) {
    const Location file = target.location / name;
    if (!exists(file)) continue;
    require_not_an_input(inputs, file);
    require_file_target(file, overwrite);
    target.superseded.emplace(name, version_of(file));
  }
}

}  // namespace

ModelFolder folder_for_model(const HubModel& model, const Companions& companions) {
  // timm reads no index.
  ModelFolder folder{.weights = model.weights,
                     .stem = std::string(model.config.is_of_diffusers() ? kDiffusersStem : "model"),
                     .may_be_sharded = !model.config.is_of_timm(),
                     .others = companions.files()};
  add_small_file(folder, kConfigFile, model.config.text());
  return folder;
}

ModelFolder folder_for_adapter(TensorMap adapter, std::string config, const Companions& companions) {
  ModelFolder folder{.weights = std::move(adapter),
                     .stem = std::string(kAdapterStem),
                     .may_be_sharded = false,
                     .others = companions.files()};
  // With a config.json, transformers would look for the base model's weights in this folder.
  std::erase_if(folder.others, [](const auto& file) {
    return file.first == kConfigFile || companion_kind(file.first) == CompanionKind::generation;
  });
  add_small_file(folder, kAdapterConfigFile, std::move(config));
  return folder;
}

Saved write_model_folder(const ModelFolder& folder, const Location& location, Inputs inputs,
                         const SaveOptions& options) {
  if (options.max_shard_size == 0) bad_request("the shard size must be more than 0");
  require_no_training_state(location);
  FolderTarget target = require_folder_target(inputs, location, options.overwrite, /*has_optimizer=*/false);
  supersede_companions(target, folder, inputs, options.overwrite);

  Safetensors content{.metadata = folder.metadata};
  content.metadata.insert_or_assign("format", "pt");
  for (const auto& [name, tensor] : folder.weights) content.tensors.push_back({name, tensor});
  FolderPlan plan =
      plan_hub_folder(content, folder.stem, folder.may_be_sharded ? options.max_shard_size : UINT64_MAX);
  // The last file is the one that makes the folder load.
  for (const auto& [name, source] : folder.others | std::views::reverse) {
    FilePlan copy;
    copy.add_tensor(
        {name, Tensor::from_source(DType::uint8, {static_cast<std::int64_t>(source->size())}, source)});
    plan.files.insert(plan.files.begin(), {name, std::move(copy)});
  }
  write_folder(plan, inputs, target, options);
  return {.format = OutputFormat::hub, .files = plan.entries(location), .tensors = content.tensors.size()};
}

}  // namespace ckpt
