#include "workflows/packed_neighbours.hpp"

#include <algorithm>
#include <set>

#include <unistd.h>

#include "formats/file.hpp"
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

/// Those that end in .ckz, as a base must to be found, and the file that `output` replaces.
std::vector<Neighbour> packed_files_in(const std::set<fs::path>& folders, const fs::path& output) {
  std::vector<Neighbour> found;
  for (const fs::path& folder : folders) {
    std::error_code error;
    for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
      if (std::error_code ignored;
          !entry->is_regular_file(ignored) || ::access(entry->path().c_str(), R_OK) != 0)
        continue;
      if (entry->path().extension() != ".ckz" && !same_file(entry->path(), output)) continue;
      std::ignore = damage_in([&] {  // a damaged file is nobody's base
        const SourcePtr file = file_source(entry->path());
        if (!packed::starts_like_packed(head_of(*file))) return;
        found.push_back({entry->path(), packed::read_index(file)});
        for (packed::FileRecord& record : found.back().index.files) record.blocks = {};
      });
    }
  }
  std::ranges::sort(found, {}, &Neighbour::path);
  return found;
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

void require_restorable(const packed::Index& index, const fs::path& input, const fs::path& output,
                        const std::optional<fs::path>& base) {
  if (!base && !path_exists(output)) return;
  const std::vector<Neighbour> neighbours =
      packed_files_in({without_final_slash(input).parent_path(), without_final_slash(output).parent_path(),
                       without_final_slash(base.value_or(output)).parent_path()},
                      output);
  const auto replaced =
      std::ranges::find_if(neighbours, [&](const Neighbour& one) { return same_file(one.path, output); });
  std::vector<const packed::Index*> all = {&index};
  for (const Neighbour& one : neighbours) {
    if (!same_file(one.path, output)) all.push_back(&one.index);
  }

  const std::string input_name = without_final_slash(input).filename();
  const std::optional<int> length = chain_length(index, all, input_name);
  if (!length)
    fail(ErrorKind::bad_request, *base,
         "this base has itself been packed against the input, so without the plain files neither could be "
         "restored; leave out --base");
  if (*length > kLongestChain)
    fail(
        ErrorKind::bad_request, *base,
        "this base ends a chain of {} packed files, which is the most that can be unpacked; leave out --base",
        kLongestChain);

  for (const Neighbour& dependent : neighbours) {
    if (replaced == neighbours.end() || &dependent == &*replaced ||
        !holds_base_of(replaced->index, dependent.index))
      continue;
    const auto holds_it = [&](const packed::Index* other) {
      return other != &dependent.index && holds_base_of(*other, dependent.index);
    };
    if (std::ranges::none_of(all, holds_it) && !has_plain_base(dependent))
      fail(ErrorKind::bad_request, output, "it is the base that {} needs to be unpacked; name another output",
           dependent.path.filename().string());
  }
}

}  // namespace ckpt
