#include "workflows/packed_neighbours.hpp"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "base/fail.hpp"
#include "formats/file.hpp"
#include "formats/packed/input.hpp"
#include "io/locations.hpp"

namespace ckpt {
namespace {

struct Neighbour {
  Location location;
  packed::Index index;  ///< Without its blocks.
};

/// By their absolute names.
using Locations = std::map<std::string, Location>;

void add_location(Locations& places, const Location& location) {
  const Location whole = absolute(location);
  places.emplace(whole.name(), whole);
}

/// Without hidden entries, and empty for a folder that cannot be listed.
Directory::Listing visible_in(const Location& folder) {
  try {
    Directory::Listing listing = folder_at(folder)->list();
    for (auto* names : {&listing.files, &listing.folders})
      std::erase_if(*names, [](const std::string& name) { return name.starts_with('.'); });
    return listing;
  } catch (const Error&) {
    return {};
  }
}

std::vector<Neighbour> read_packed(const Locations& files) {
  std::vector<Neighbour> found;
  for (const Location& location : files | std::views::values) {
    try {
      if (!is_file(location) || !packed::starts_like_packed(head_of(*file_at(location)))) continue;
      packed::Index index = packed::read_index(file_at(location));
      for (packed::FileRecord& record : index.files) record.blocks = {};
      found.push_back({location, std::move(index)});
    } catch (const Error& error) {
      // A damaged or unfinished file is nobody's base, and another user's is not ours to judge.
      if (error.kind() == ErrorKind::io && error.code() && error.code() != std::errc::permission_denied)
        throw;
    }
  }
  return found;
}

void add_named_as_packed(const Location& folder, Locations& files) {
  for (const std::string& name : visible_in(folder).files) {
    if (name.ends_with(".ckz")) add_location(files, folder / name);
  }
}

/// All files in the folders. Where those differ, as with a folder for each step, also the .ckz files in their
/// siblings.
Locations files_around(const Locations& folders) {
  Locations files;
  for (const Location& folder : folders | std::views::values) {
    for (const std::string& name : visible_in(folder).files) add_location(files, folder / name);
    if (folders.size() == 1) continue;
    for (const std::string& sibling : visible_in(parent_of(folder)).folders)
      add_named_as_packed(parent_of(folder) / sibling, files);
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
  const Location plain = parent_of(dependent.location) / dependent.index.base_name;
  return std::ranges::all_of(dependent.index.base_files, [&](const packed::FileRecord& record) {
    const Location file = record.name.empty() ? plain : plain / record.name;
    Executor executor({});
    return is_file(file) && sha256_of(*file_at(file), executor) == record.sha256;
  });
}

}  // namespace

void require_no_cycle(const packed::Index& index, const Location& input, const Location& output,
                      const Location& base) {
  Locations folders;
  for (const Location* location : {&input, &output, &base})
    add_location(folders, parent_of(absolute(*location)));
  const std::vector<Neighbour> neighbours = read_packed(files_around(folders));
  std::vector<const packed::Index*> all = {&index};
  for (const Neighbour& one : neighbours) {
    if (!is_same_file(one.location, output)) all.push_back(&one.index);
  }
  const std::optional<int> length = chain_length(index, all, base_name(absolute(input).name()));
  if (!length)
    fail(ErrorKind::bad_request, base.name(),
         "this base has itself been packed against the input, so each packed file would need the other in "
         "order to be unpacked; pack the input without a base");
  if (*length > kLongestChain)
    fail(ErrorKind::bad_request, base.name(),
         "this base ends a chain of {} packed files, which is the most that can be unpacked; pack the input "
         "without a base",
         kLongestChain);
}

void require_not_the_only_base(const Location& target, const packed::Index* replacement) {
  if (!exists(target)) return;
  const std::string whole = absolute(target).name();
  Locations files;
  add_named_as_packed(parent_of(absolute(target)), files);
  if (files.size() == files.count(whole)) return;
  add_location(files, target);
  const std::vector<Neighbour> neighbours = read_packed(files);
  const auto is_target = [&](const Neighbour& one) { return one.location.name() == whole; };
  const auto replaced = std::ranges::find_if(neighbours, is_target);
  for (const Neighbour& dependent : neighbours) {
    const auto is_other_holder = [&](const Neighbour& other) {
      return &other != &dependent && !is_target(other) && holds_base_of(other.index, dependent.index);
    };
    if (is_target(dependent) || dependent.index.base_files.empty() ||
        std::ranges::any_of(neighbours, is_other_holder) ||
        (replacement != nullptr && holds_base_of(*replacement, dependent.index)))
      continue;
    const bool is_needed = replaced != neighbours.end()
                               ? holds_base_of(replaced->index, dependent.index) && !has_plain_base(dependent)
                               : dependent.index.base_name == base_name(whole) && has_plain_base(dependent);
    if (is_needed)
      fail(ErrorKind::bad_request, target.name(),
           "it is the base that {} needs to be unpacked; name another output, or pack this base first",
           base_name(dependent.location.name()));
  }
}

}  // namespace ckpt
