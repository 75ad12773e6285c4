#include "workflows/target.hpp"

#include <algorithm>

#include "ckpt/open.hpp"

#include "formats/ranks/ranks.hpp"
#include "io/fail.hpp"
#include "io/staging.hpp"

namespace ckpt {
namespace {

namespace fs = std::filesystem;

/// Empty, or a model's folder with its config.json and no weights.
bool awaits_weights(const Directory::Listing& listing) {
  const auto is_weights = [](const std::string& name) {
    return has_checkpoint_extension(name) || name.ends_with(".index.json") || name.ends_with(".distcp");
  };
  return listing.files.size() + listing.folders.size() == 0 ||
         (std::ranges::count(listing.files, "config.json") > 0 &&
          std::ranges::none_of(listing.files, is_weights));
}

std::vector<fs::path> files_to_supersede(const fs::path& folder, const Origin& input) {
  std::error_code ignored;
  if (!fs::is_directory(folder, ignored)) bad_request("it is a file, and the output is a folder");
  const Directory::Listing listing = disk_directory(folder)->list();
  if (awaits_weights(listing)) return {};
  Origin old;
  try {
    old = open(folder).origin;
  } catch (const Error& error) {
    bad_request("--force replaces a folder only if it is a checkpoint ({})", error.message());
  }
  std::vector<fs::path> names;
  if (!fs::equivalent(old.name, folder, ignored)) {
    // A DeepSpeed folder is one checkpoint only if that is its one tag.
    if (listing.folders.size() > 1)
      bad_request("--force replaces a folder only if it is a checkpoint, and this one holds {} and more",
                  old.name);
    names.push_back(fs::path(old.name).lexically_relative(folder));
  }
  for (const FileEntry& file : old.files) {
    require_not_an_input(input, file.name);
    names.push_back(fs::path(file.name).lexically_relative(folder));
  }
  return names;
}

}  // namespace

void require_not_an_input(const Origin& input, const fs::path& path) {
  if (!path_exists(path)) return;
  for (const FileEntry& file : input.files) {
    if (std::error_code ignored; fs::equivalent(file.name, path, ignored)) {
      fail(ErrorKind::bad_request, path, "it is an input; name another output{}",
           file.name == input.name ? ", or pass --in-place" : "");
    }
  }
}

FolderTarget require_folder_target(const Origin& input, const fs::path& path, bool overwrite) {
  if (path.empty()) bad_request("the output's name is empty");
  std::error_code unresolved;
  FolderTarget target{fs::weakly_canonical(path, unresolved)};
  if (unresolved) fail(ErrorKind::io, path, "cannot create: {}", unresolved.message());
  if (!target.path.has_filename()) target.path = target.path.parent_path();
  target.exists = path_exists(target.path);
  if (!target.exists) {
    require_file_target(target.path, false);
    return target;
  }
  target.superseded = in_file(path, [&] { return files_to_supersede(target.path, input); });
  if (!target.superseded.empty() && !overwrite)
    fail(ErrorKind::bad_request, path, "it exists already; pass --force to replace the checkpoint in it");
  return target;
}

}  // namespace ckpt
