#include "workflows/packed_neighbours.hpp"

#include <algorithm>
#include <fstream>
#include <set>

#include "io/fail.hpp"
#include "io/staging.hpp"
#include "workflows/packed_input.hpp"

namespace ckpt {
namespace {

namespace fs = std::filesystem;

struct Neighbour {
  fs::path path;
  packed::Index index;  ///< Without its blocks.
};

fs::path without_final_slash(const fs::path& path) {
  const fs::path whole = fs::absolute(path).lexically_normal();
  return whole.has_filename() ? whole : whole.parent_path();
}

bool is_packed_file(const fs::path& path) {
  std::error_code ignored;
  std::string head(packed::header().size(), '\0');
  // Not through a ByteSource, which would refuse a neighbour that is being written.
  return fs::is_regular_file(path, ignored) &&
         std::ifstream(path, std::ios::binary).read(head.data(), std::ssize(head)) &&
         packed::starts_like_packed(head);
}

std::vector<fs::path> entries_in(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    if (!entry->path().filename().native().starts_with('.')) entries.push_back(entry->path());
  }
  return entries;
}

std::vector<Neighbour> read_packed(const std::set<fs::path>& files) {
  std::vector<Neighbour> found;
  for (const fs::path& path : files) {
    if (!is_packed_file(path)) continue;
    std::ignore = damage_in([&] {  // a damaged file is nobody's base
      found.push_back({path, packed::read_index(file_source(path))});
      for (packed::FileRecord& record : found.back().index.files) record.blocks = {};
    });
  }
  return found;
}

void add_named_as_packed(const fs::path& folder, std::set<fs::path>& files) {
  std::ranges::copy_if(entries_in(folder), std::inserter(files, files.end()),
                       [](const fs::path& path) { return path.extension() == ".ckz"; });
}

/// All in the folders. Where those differ, as with a folder for each step, also the .ckz files in their
/// siblings.
std::set<fs::path> files_around(const std::set<fs::path>& folders) {
  std::set<fs::path> files;
  for (const fs::path& folder : folders) {
    std::ranges::copy(entries_in(folder), std::inserter(files, files.end()));
    if (folders.size() == 1) continue;
    for (const fs::path& sibling : entries_in(folder.parent_path())) add_named_as_packed(sibling, files);
  }
  return files;
}

bool holds_base_of(const packed::Index& holder, const packed::Index& dependent) {
  return !dependent.base_files.empty() &&
         std::ranges::all_of(dependent.base_files, [&](const packed::FileRecord& needed) {
           return std::ranges::any_of(
               holder.files, [&](const packed::FileRecord& held) { return held.sha256 == needed.sha256; });
         });
}

/// Counts the packed files that `index` depends on, by the shortest way to one that needs no other.
/// Nullopt if every way leads back to a file that it has passed.
std::optional<int> chain_length(const packed::Index& index, std::span<const packed::Index* const> all,
                                std::string_view input_name) {
  std::set<const packed::Index*> passed = {&index};
  std::vector<const packed::Index*> reached = {&index};
  for (int length = 0; !reached.empty(); ++length) {
    std::vector<const packed::Index*> next;
    for (const packed::Index* dependent : reached) {
      bool is_base_packed = false;
      for (const packed::Index* holder : all) {
        // Where the steps of a run are identical, only the name says which of them is meant.
        const bool is_twin =
            holder == all.front() && holds_base_of(*holder, *holder) && dependent->base_name != input_name;
        if (holder == dependent || is_twin || !holds_base_of(*holder, *dependent)) continue;
        is_base_packed = true;
        if (passed.insert(holder).second) next.push_back(holder);
      }
      if (!is_base_packed) return length;
    }
    reached = std::move(next);
  }
  return std::nullopt;
}

bool has_plain_base(const Neighbour& dependent) {
  const fs::path plain = dependent.path.parent_path() / dependent.index.base_name;
  return std::ranges::all_of(dependent.index.base_files, [&](const packed::FileRecord& record) {
    const fs::path file = record.name.empty() ? plain : plain / record.name;
    if (std::error_code ignored; !fs::is_regular_file(file, ignored)) return false;
    Executor executor({});
    return sha256_of(*file_source(file), executor) == record.sha256;
  });
}

}  // namespace

void require_no_circle(const packed::Index& index, const fs::path& input, const fs::path& output,
                       const fs::path& base) {
  const auto folder = [](const fs::path& path) { return without_final_slash(path).parent_path(); };
  const std::vector<Neighbour> neighbours =
      read_packed(files_around({folder(input), folder(output), folder(base)}));
  std::vector<const packed::Index*> all = {&index};
  for (const Neighbour& one : neighbours) {
    if (!same_file(one.path, output)) all.push_back(&one.index);
  }
  const std::optional<int> length = chain_length(index, all, without_final_slash(input).filename().native());
  if (!length)
    fail(ErrorKind::bad_request, base,
         "this base has itself been packed against the input, so without the plain files neither could be "
         "restored; leave out --base");
  if (*length > kLongestChain)
    fail(
        ErrorKind::bad_request, base,
        "this base ends a chain of {} packed files, which is the most that can be unpacked; leave out --base",
        kLongestChain);
}

void require_not_the_only_base(const fs::path& target, const packed::Index* replacement) {
  if (!path_exists(target)) return;
  const fs::path whole = without_final_slash(target);
  std::set<fs::path> files;
  add_named_as_packed(whole.parent_path(), files);
  if (files.size() == files.count(whole)) return;
  files.insert(whole);
  const std::vector<Neighbour> neighbours = read_packed(files);
  const auto replaced = std::ranges::find(neighbours, whole, &Neighbour::path);
  for (const Neighbour& dependent : neighbours) {
    const auto is_other_holder = [&](const Neighbour& other) {
      return &other != &dependent && other.path != whole && holds_base_of(other.index, dependent.index);
    };
    if (dependent.path == whole || dependent.index.base_files.empty() ||
        std::ranges::any_of(neighbours, is_other_holder) ||
        (replacement != nullptr && holds_base_of(*replacement, dependent.index)))
      continue;
    const bool is_needed = replaced != neighbours.end()
                               ? holds_base_of(replaced->index, dependent.index) && !has_plain_base(dependent)
                               : dependent.index.base_name == whole.filename() && has_plain_base(dependent);
    if (is_needed)
      fail(ErrorKind::bad_request, target,
           "it is the base that {} needs to be unpacked; name another output, or pack this base first",
           dependent.path.filename().string());
  }
}

}  // namespace ckpt
