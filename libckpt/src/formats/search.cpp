#include "formats/search.hpp"

#include <algorithm>
#include <deque>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/ranks/families.hpp"
#include "formats/table.hpp"
#include "pytorch/roles.hpp"
#include "tree/paths.hpp"

namespace ckpt {
namespace {

// Someone who names their home folder by mistake should not have to wait.
constexpr std::size_t kMostFoldersSearched = 200;
constexpr std::size_t kMostFilesTried = 1000;

/// Whether it is worth looking at the file's first bytes.
bool may_be_checkpoint(const std::string& name) {
  if (name == "training_args.bin") return false;  // the settings of the transformers Trainer
  return has_checkpoint_extension(name) || name.find('.') == std::string::npos || name.ends_with(".pkl");
}

bool is_one_checkpoint(const Folder& folder) {
  try {
    const FolderReader* reader = reader_for(folder);
    return reader != nullptr && (reader->is_mistaken == nullptr || !reader->is_mistaken(folder));
  } catch (const Error&) {
    return true;  // opening it reports the error
  }
}

}  // namespace

Search find_checkpoints(const Folder& folder) {
  Search found;
  std::size_t folders = 0;
  std::size_t files = 0;
  for (std::deque<std::pair<std::string, Folder>> pending = {{"", folder}}; !pending.empty();
       pending.pop_front()) {
    const auto& [path, listed] = pending.front();
    for (const std::string& name : listed.listing.files) {
      if (name.starts_with('.') || !may_be_checkpoint(name)) continue;
      if (++files <= kMostFilesTried && looks_like_checkpoint(*listed.directory, name))
        found.paths.push_back(join_path(path, name));
    }
    for (const std::string& name : listed.listing.folders) {
      // The Hub's cache has its shards under their hashes in blobs/, and under their names in snapshots/.
      if (name == "blobs" && listed.has_folder("snapshots")) continue;
      if (name.starts_with('.') || ++folders > kMostFoldersSearched) continue;
      std::optional<Folder> inner = listed.try_folder(name);
      if (inner && is_one_checkpoint(*inner)) {
        found.paths.push_back(join_path(path, name));
      } else if (inner) {
        pending.emplace_back(join_path(path, name), std::move(*inner));
      }
    }
  }
  // A checkpoint at the top is the one that is meant, however many folders of logs lie beside it.
  const bool is_at_top = found.paths.size() == 1 && found.paths.front().find('/') == std::string::npos &&
                         folder.listing.files.size() <= kMostFilesTried;
  found.is_complete = is_at_top || (folders <= kMostFoldersSearched && files <= kMostFilesTried);
  return found;
}

std::string chosen_by_name(const Search& found, const OpenOptions& options) {
  const std::string at = plain_path(options.at) + '/';
  for (const std::string& path : found.paths) {
    if (at.starts_with(path + '/')) return path;
  }
  if (!options.averaged) return {};
  std::vector<std::string> averages;
  std::ranges::copy_if(found.paths, std::back_inserter(averages), is_named_as_average);
  return averages.size() == 1 ? averages.front() : "";
}

std::vector<Folder> folders_around_all(const Folder& folder, const Search& found) {
  std::vector<Folder> folders;
  if (!found.is_complete || found.paths.empty()) return folders;
  const std::string& first = found.paths.front();
  for (std::size_t start = 0, slash = 0; (slash = first.find('/', start)) != std::string::npos;
       start = slash + 1) {
    if (!std::ranges::all_of(found.paths, [&](const std::string& path) {
          return path.starts_with(first.substr(0, slash + 1));
        }))
      break;
    folders.push_back((folders.empty() ? folder : folders.back()).folder(first.substr(start, slash - start)));
  }
  return folders;
}

void fail_to_choose(const Folder& folder, const Search& found) {
  constexpr std::size_t kMostListed = 12;
  if (!found.paths.empty())
    fail(ErrorKind::bad_request, folder.name(), "it is {}; name one inside it, as in {}/{}. It holds {}",
         found.is_complete ? "not one checkpoint" : "too large to search for all checkpoints", folder.name(),
         *std::ranges::min_element(found.paths, {}, is_named_for_optimizer),
         list_some(found.paths, kMostListed));
  if (!folder.absent.empty())
    fail(ErrorKind::corrupt, folder.name(),
         "it holds no checkpoint, and only broken links or unfinished downloads of {}",
         list_some(folder.absent));
  if (folder.listing.files.empty() && folder.listing.folders.empty())
    fail(ErrorKind::corrupt, folder.name(), "the folder is empty");
  fail(ErrorKind::corrupt, folder.name(),
       "it is not a checkpoint, and holds no torch.save, safetensors, DCP, DeepSpeed, Hub or per-rank files");
}

}  // namespace ckpt
