#include "workflows/save_hub.hpp"

#include <algorithm>

#include "ckpt/open.hpp"
#include "ckpt/text.hpp"

#include "formats/hub.hpp"
#include "formats/ranks/ranks.hpp"
#include "io/fail.hpp"
#include "io/staging.hpp"
#include "workflows/flat_weights.hpp"

namespace ckpt {
namespace {

namespace fs = std::filesystem;

/// The files of the checkpoint in an existing folder: none if it is empty, or has a config.json and no
/// weights yet. Throws if the folder is anything else.
std::vector<fs::path> files_to_supersede(const fs::path& folder, const Checkpoint& input) {
  std::error_code ignored;
  if (!fs::is_directory(folder, ignored)) bad_request("it is a file, and a Hub checkpoint is a folder");
  const Directory::Listing listing = disk_directory(folder)->list();
  const auto is_weights = [](const std::string& name) {
    return has_checkpoint_extension(name) || name.ends_with(".index.json");
  };
  if (listing.files.size() + listing.folders.size() == 0 ||
      (std::ranges::count(listing.files, "config.json") > 0 &&
       std::ranges::none_of(listing.files, is_weights)))
    return {};
  Origin old;
  try {
    old = open(folder).origin;
  } catch (const Error& error) {
    bad_request("--force replaces a folder only if it is a checkpoint ({})", error.message());
  }
  if (!fs::equivalent(old.name, folder, ignored)) {
    bad_request("--force replaces a folder only if it is a checkpoint, and this one holds {}", old.name);
  }
  std::vector<fs::path> names;
  for (const FileEntry& file : old.files) {
    require_not_an_input(input, file.name);
    names.push_back(fs::path(file.name).lexically_relative(folder));
  }
  return names;
}

}  // namespace

Saved save_hub_folder(const Checkpoint& checkpoint, const fs::path& path, const SaveOptions& options) {
  if (path.empty()) bad_request("the output's name is empty");
  if (options.max_shard_size == 0) bad_request("the shard size must be more than 0");
  std::error_code unresolved;
  fs::path folder = fs::weakly_canonical(path, unresolved);
  if (unresolved) fail(ErrorKind::io, path, "cannot create: {}", unresolved.message());
  if (!folder.has_filename()) folder = folder.parent_path();
  const bool replaces = path_exists(folder);
  if (!replaces) require_file_target(folder, false);
  std::vector<fs::path> superseded;
  if (replaces) superseded = in_file(path, [&] { return files_to_supersede(folder, checkpoint); });
  if (!superseded.empty() && !options.overwrite) {
    fail(ErrorKind::bad_request, path, "it exists already; pass --force to replace the checkpoint in it");
  }

  Saved saved{.format = OutputFormat::hub};
  const std::vector<PlannedFile> files = in_file(checkpoint.origin.name, [&] {
    Safetensors content = flat_weights(checkpoint, saved.notes);
    content.metadata.insert_or_assign("format", "pt");
    saved.tensors = content.tensors.size();
    return plan_hub_folder(content, options.max_shard_size);
  });
  for (const PlannedFile& file : files) saved.files.push_back({path / file.name, file.plan.size()});
  if (!path_exists(folder / "config.json")) {
    saved.notes.push_back(
        {Note::Level::info, "from_pretrained also needs the model's config.json in the folder"});
  }
  if (!superseded.empty()) {
    saved.notes.push_back(
        {Note::Level::info, "this takes the place of " +
                                list_some(std::vector<std::string>(superseded.begin(), superseded.end()))});
  }
  if (options.dry_run) return saved;

  StagedFolder staged(folder);
  Executor executor(options.run);
  for (const PlannedFile& file : files) {
    StagedFile sink(staged.temporary_path() / file.name, false, options.sync || replaces);
    file.plan.write(sink, executor);
    sink.commit();
  }
  if (replaces) {
    staged.replace(superseded);
  } else {
    staged.commit(options.sync);
  }
  return saved;
}

}  // namespace ckpt
