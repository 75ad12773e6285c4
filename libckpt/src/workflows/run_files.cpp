#include "workflows/run_files.hpp"

#include <algorithm>

#include "ckpt/walk.hpp"

#include "architectures/model_config.hpp"
#include "base/fail.hpp"
#include "formats/any_folder.hpp"
#include "formats/hub.hpp"
#include "formats/runs/step_folders.hpp"
#include "io/locations.hpp"
#include "tree/provenance.hpp"

namespace ckpt {

RunFiles::RunFiles(const Checkpoint& checkpoint) : is_sharded_(checkpoint.origin.world_size.has_value()) {
  const Provenance& provenance = *checkpoint.provenance;
  add(own_, provenance.folder);
  // verl and Megatron keep them in a folder inside the step.
  for (const char* inner : {"huggingface", "tokenizer"}) {
    if (!own_.empty() && own_.front().has_folder(inner)) add(own_, provenance.folder->folder(inner));
  }
  add(nearby_, provenance.run_folder);
  has_root_ = !nearby_.empty();
  if (provenance.inputs.empty() || !checkpoint.origin.compression.empty()) return;

  // The input may be a file, a tag or a DCP folder inside a step.
  const Location& input = provenance.inputs.front().location;
  if (!provenance.folder && is_folder(input)) add(nearby_, folder_at(input));
  const Location parent = parent_of(absolute(input));
  if (is_file(parent / kTrainerState) && !is_file(input / kTrainerState) && !is_file(input / kConfigFile)) {
    add(own_, folder_at(parent));
  } else if (is_file(input)) {
    add(nearby_, folder_at(parent_of(input)));
  }
}

void RunFiles::add(std::vector<Folder>& folders, const DirectoryPtr& directory) {
  try {
    if (directory) folders.emplace_back(directory);
  } catch (const Error& error) {
    // One may read a file in a folder that one may not list.
    if (error.code() != std::errc::permission_denied) throw;
  }
}

SourcePtr RunFiles::find(const std::string& name) const {
  for (const std::vector<Folder>* folders : {&own_, &nearby_}) {
    const auto found =
        std::ranges::find_if(*folders, [&](const Folder& folder) { return folder.has_file(name); });
    if (found != folders->end()) return found->directory->file(name);
  }
  return nullptr;
}

std::optional<Checkpoint> RunFiles::pretrained_copy(const OpenOptions& options) const {
  if (!is_sharded_ || options.tag || own_.empty() || !own_.front().has_file(kTrainerState) ||
      !is_hub_folder(own_.front()))
    return std::nullopt;
  Checkpoint copy;
  if (!damage_in([&] { copy = read_hub_files(own_.front().directory, options); }).empty())
    return std::nullopt;
  // Under ZeRO-3, a save that did not gather the weights leaves empty tensors.
  const auto is_empty = [](const NamedTensor& named) { return named.tensor.numel() == 0; };
  if (!copy.provenance->doubts.empty() || std::ranges::any_of(list_tensors(copy.root), is_empty))
    return std::nullopt;
  return copy;
}

}  // namespace ckpt
