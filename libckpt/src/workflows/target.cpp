#include "workflows/target.hpp"

#include <algorithm>
#include <ranges>

#include "ckpt/open.hpp"

#include "formats/deepspeed/deepspeed.hpp"
#include "formats/ranks/families.hpp"
#include "formats/ranks/ranks.hpp"
#include "io/fail.hpp"
#include "io/staging.hpp"
#include "model/roles.hpp"
#include "workflows/packed_neighbours.hpp"

namespace ckpt {
namespace {

namespace fs = std::filesystem;

bool lies_inside(const fs::path& folder, const fs::path& path) {
  std::error_code ignored;
  for (fs::path above = fs::weakly_canonical(fs::absolute(path), ignored); above.has_relative_path();) {
    above = above.parent_path();
    if (same_file(above, folder)) return true;
  }
  return false;
}

/// Empty, or a model's folder with its config.json and no weights.
bool awaits_weights(const Directory::Listing& listing) {
  const auto is_weights = [](const std::string& name) {
    return has_checkpoint_extension(name) || name.ends_with(".index.json") || name.ends_with(".distcp");
  };
  return listing.files.size() + listing.folders.size() == 0 ||
         (std::ranges::count(listing.files, "config.json") > 0 &&
          std::ranges::none_of(listing.files, is_weights));
}

std::vector<fs::path> files_to_supersede(const fs::path& folder, const Origin& input, bool has_optimizer) {
  std::error_code ignored;
  if (!fs::is_directory(folder, ignored)) bad_request("it is a file, and the output is a folder");
  const Directory::Listing listing = disk_directory(folder)->list();
  if (awaits_weights(listing)) return {};
  Checkpoint opened;
  try {
    opened = open(folder, {.allow_partial = true, .allow_mixed = true});
  } catch (const Error& error) {
    bad_request("--force replaces a folder only if it is a checkpoint ({})", error.message());
  }
  const Origin& old = opened.origin;
  std::vector<fs::path> names;
  if (!same_file(old.name, folder)) {
    // A DeepSpeed folder is one checkpoint only if that is its one tag.
    const Folder listed(disk_directory(folder));
    if (std::ranges::count_if(listing.folders, [&](const std::string& name) {
          return is_deepspeed_folder(listed.folder(name));
        }) > 1)
      bad_request("--force replaces a folder only if it is a checkpoint, and this one holds {} and more",
                  old.name);
    // Opening does not read all of its files.
    for (const std::string& name : disk_directory(old.name)->list().files) {
      if (name.ends_with("_states.pt"))
        names.push_back((fs::path(old.name) / name).lexically_relative(folder));
    }
  }
  for (const FileEntry& file : old.files) {
    require_not_an_input(input, file.name);
    names.push_back(fs::path(file.name).lexically_relative(folder));
  }
  if (holds_optimizer_state(opened.root) && !has_optimizer)
    bad_request(
        "it holds a run's optimizer state, and the output has none to put in its place; name another folder");
  return names;
}

/// Work on the weights alone does not open an optimizer's shards, which are the input all the same.
bool is_unread_shard(const Origin& input, const fs::path& path) {
  std::error_code ignored;
  const fs::path real = fs::weakly_canonical(path, ignored);
  if (!fs::is_directory(input.name, ignored) || !lies_inside(input.name, real)) return false;
  const std::string name = real.filename();
  if (name.ends_with(".distcp") || name.ends_with(".metadata") || name.ends_with("_states.pt") ||
      is_named_for_optimizer(name) ||
      (input.format == Format::deepspeed && lies_inside(fs::path(input.name) / "zero", real)))
    return true;
  return input.format == Format::rank_files &&
         std::ranges::any_of(find_families(Folder(disk_directory(real.parent_path()))),
                             [&](const Family& family) {
                               return family.files.size() > 1 &&
                                      std::ranges::count(family.files | std::views::values, name) > 0;
                             });
}

bool belongs_to(const Origin& input, const fs::path& path) {
  return is_unread_shard(input, path) ||
         std::ranges::any_of(input.files,
                             [&](const FileEntry& file) { return same_file(file.name, path); }) ||
         std::ranges::any_of(input.other_inputs,
                             [&](const Origin& other) { return belongs_to(other, path); });
}

}  // namespace

void require_not_an_input(const Origin& input, const fs::path& path) {
  if (!path_exists(path) || !belongs_to(input, path)) return;
  const bool can_be_in_place = input.compression.empty() && same_file(input.name, path);
  fail(ErrorKind::bad_request, path, "it is an input; name another output{}",
       can_be_in_place ? ", or pass --in-place" : "");
}

Access access_of(const Origin& input) {
  Access access;
  const auto add = [&access](const Origin& origin, const auto& add_other) -> void {
    access.limit_to(origin.name);
    std::error_code ignored;
    const bool is_folder = fs::is_directory(origin.name, ignored);
    for (const FileEntry& file : origin.files) {
      access.limit_to(file.name);
      if (is_folder) access.limit_to(folder_of(file.name));
    }
    for (const Origin& other : origin.other_inputs) add_other(other, add_other);
  };
  add(input, add);
  return access;
}

FolderTarget require_folder_target(const Origin& input, const fs::path& path, bool overwrite,
                                   bool has_optimizer) {
  if (path.empty()) bad_request("the output's name is empty");
  std::error_code unresolved;
  FolderTarget target{.path = fs::weakly_canonical(path, unresolved), .access = access_of(input)};
  if (unresolved) fail(ErrorKind::io, path, "cannot create: {}", unresolved.message());
  if (!target.path.has_filename()) target.path = target.path.parent_path();
  target.exists = path_exists(target.path);
  if (!target.exists) {
    require_file_target(target.path, false);
    return target;
  }
  if (fs::is_directory(target.path, unresolved)) target.versions = versions_below(target.path);
  target.superseded = in_file(path, [&] { return files_to_supersede(target.path, input, has_optimizer); });
  if (!target.superseded.empty() && !overwrite)
    fail(ErrorKind::bad_request, path, "it exists already; pass --force to replace the checkpoint in it");
  if (!target.superseded.empty()) require_not_the_only_base(target.path);
  return target;
}

void require_outside(const fs::path& input, const fs::path& path) {
  if (lies_inside(input, path))
    fail(ErrorKind::bad_request, path, "it lies inside the input; name a place outside {}", input.string());
}

}  // namespace ckpt
