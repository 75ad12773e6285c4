#include "formats/folder.hpp"

#include <algorithm>
#include <filesystem>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "exec/executor.hpp"
#include "io/file_set.hpp"
#include "io/locations.hpp"
#include "tree/provenance.hpp"

namespace ckpt {

namespace {

std::optional<Folder> try_to_list(DirectoryPtr directory) {
  try {
    return Folder(std::move(directory));
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

void ClassLog::add(const Tree& tree) {
  const std::vector<std::string> names = tree.global_names();
  const std::scoped_lock lock(mutex_);
  names_.insert(names.begin(), names.end());
}

bool Folder::has_file(std::string_view name) const {
  return std::ranges::binary_search(listing.files, name);
}

bool Folder::has_folder(std::string_view name) const {
  return std::ranges::binary_search(listing.folders, name);
}

std::optional<Folder> Folder::try_folder(const std::string& name) const {
  try {
    return folder(name);
  } catch (const Error&) {
    return std::nullopt;
  }
}

Checkpoint Folder::read(const std::string& name) const {
  if (name.find('/') == std::string::npos && !has_file(name))
    fail(ErrorKind::corrupt, this->name(), "{} is missing{}", name,
         std::ranges::binary_search(absent, name)
             ? ": there is only a broken link or an unfinished download of it"
             : "");
  Checkpoint file = read_file(directory->file(name), reading);
  classes->add(file.tree);
  return file;
}

void Folder::announce(std::span<const std::string> names) const {
  std::vector<SourcePtr> files;
  for (const std::string& name : names) {
    if (name.find('/') == std::string::npos && !has_file(name)) continue;
    if (!files.emplace_back(directory->file(name))->has_latency()) return;
  }
  announce_metadata(files);
}

Surroundings::Surroundings(const Location& file) {
  const Location own = parent_of(absolute(file));
  folder = try_to_list(folder_at(parent_of(file)));
  folder_name = base_name(own.name());
  parent = folder_at(parent_of(own));
  if (!file.store()->can_list()) unlisted = own;
}

std::optional<Folder> Surroundings::probe(const std::string& path) const {
  if (!unlisted) return std::nullopt;
  const Location file = path.starts_with("../") ? parent_of(*unlisted) / path.substr(3) : *unlisted / path;
  try {
    return Folder(directory_of(
        {.name = parent_of(file).name(), .is_folder = true, .files = {{base_name(path), file_at(file)}}}));
  } catch (const Error& error) {
    // A signed link is good for one file alone.
    if (error.kind() != ErrorKind::not_found && error.code() != std::errc::permission_denied) throw;
    return std::nullopt;
  }
}

std::optional<Folder> Surroundings::folder_beside(const std::string& name) const {
  return try_to_list(parent->folder(name));
}

std::optional<std::vector<std::int64_t>> match_numbers(std::string_view name, std::string_view pattern) {
  std::vector<std::int64_t> numbers;
  for (const char expected : pattern) {
    std::size_t length = 1;
    if (expected == '#') {
      length = std::min(name.find_first_not_of("0123456789"), name.size());
      const std::optional<std::int32_t> number = parse_number<std::int32_t>(name.substr(0, length));
      if (!number) return std::nullopt;
      numbers.push_back(*number);
    } else if (!name.starts_with(expected)) {
      return std::nullopt;
    }
    name.remove_prefix(length);
  }
  return name.empty() ? std::optional(std::move(numbers)) : std::nullopt;
}

std::vector<std::string> require_all_ranks(const RankFiles& files, std::int64_t count,
                                           const std::function<std::string(std::int64_t)>& name_of) {
  constexpr std::size_t kMostNamed = 64;
  std::vector<std::string> names;
  std::vector<std::string> missing;
  std::int64_t first_missing = 0;
  for (std::int64_t rank = 0; rank < count && missing.size() < kMostNamed; ++rank) {
    const auto found = files.find(rank);
    if (missing.empty()) first_missing = rank;
    found != files.end() ? names.push_back(found->second) : missing.push_back(name_of(rank));
  }
  if (missing.size() == 1)
    corrupt("rank {} of {} is missing: there is no {}", first_missing, count, missing.front());
  if (!missing.empty())
    corrupt("rank {} of {} is missing, and later ones are too: the folder lacks {}", first_missing, count,
            list_some(missing, kMostNamed - 1));
  if (files.size() > names.size()) {
    corrupt("the file {} is from another run, since this run had only {}", files.rbegin()->second,
            counted(names.size(), "rank"));
  }
  return names;
}

void read_each(const Folder& folder, const std::vector<std::string>& names, const RunOptions& run,
               const std::function<void(std::size_t, Checkpoint&)>& use) {
  folder.announce(names);
  Executor(run).run(names.size(), [&](std::size_t index, Workspace& /*workspace*/) {
    Checkpoint file = folder.read(names[index]);
    in_file(std::string(file.origin.name), [&] { use(index, file); });
  });
}

std::string file_name_of(const Checkpoint& file) {
  return base_name(file.origin.name);
}

void doubt_last_rank(Checkpoint& out, const OpenOptions& options, std::int64_t count,
                     std::string_view evidence) {
  if (options.world_size) return;
  add_doubt(out, Doubt::Kind::partial,
            fmt::format("the last rank's file may be missing: the folder has the files of {}, they do not "
                        "record how many ranks there were, and {}",
                        counted(static_cast<std::uint64_t>(count), "rank"), evidence),
            {{Action::give_world_size, "with the number of ranks that saved"}});
}

void fail_mixed(const std::string& file, std::string_view difference) {
  fail(ErrorKind::corrupt, file, "{}; the shards are from different steps or runs", difference);
}

}  // namespace ckpt
