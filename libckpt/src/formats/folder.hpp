#pragma once

// What the readers of sharded folders have in common.

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/open_options.hpp"

#include "formats/file.hpp"
#include "formats/file_names.hpp"

namespace ckpt {

/// The classes that a folder's pickles name. Most of those pickles are dropped once they are read.
class ClassLog {
 public:
  /// May be called from several threads at once.
  void add(const Tree& tree);
  [[nodiscard]] std::vector<std::string> names() const { return {names_.begin(), names_.end()}; }

 private:
  std::mutex mutex_;
  std::set<std::string> names_;
};

/// A directory that has been listed, without the files that no trainer wrote.
struct Folder {
  explicit Folder(DirectoryPtr opened, std::shared_ptr<ClassLog> log = std::make_shared<ClassLog>())
      : directory(std::move(opened)),
        listing(directory->list()),
        absent(remove_bystanders(listing)),
        classes(std::move(log)) {}

  [[nodiscard]] std::string name() const { return directory->name(); }
  [[nodiscard]] bool has_file(std::string_view name) const;
  [[nodiscard]] bool has_folder(std::string_view name) const;
  [[nodiscard]] Folder folder(const std::string& name) const {
    Folder inner(directory->folder(name), classes);
    inner.reading = reading;
    return inner;
  }
  /// Nullopt for a folder that cannot be listed, such as lost+found.
  [[nodiscard]] std::optional<Folder> try_folder(const std::string& name) const;

  /// The whole content of a small file, such as a config. Empty if the folder has no such file.
  [[nodiscard]] std::string text_or_nothing(const std::string& name) const {
    return has_file(name) ? directory->file(name)->read_all() : std::string();
  }
  /// Opens one checkpoint file of the folder.
  [[nodiscard]] Checkpoint read(const std::string& name) const;
  /// Lets read() find these files' metadata fetched already. See ByteSource::will_read.
  void announce(std::span<const std::string> names) const;
  /// Whether a reader should give what is lost as tensors that throw when they are read, where it can.
  [[nodiscard]] bool is_salvaging() const { return reading != Reading::strict; }

  DirectoryPtr directory;
  Directory::Listing listing;
  /// Files that are there only as a broken link or as the leftover of a download.
  std::vector<std::string> absent;
  std::shared_ptr<ClassLog> classes;
  Reading reading = Reading::strict;
};

/// What lies around a file that was opened by itself. One may read a file in a folder that one may not list.
struct Surroundings {
  /// For a file of which nothing else is known.
  Surroundings() = default;
  explicit Surroundings(const Location& file);

  /// A folder beside the file's own; nullopt if there is none to list.
  [[nodiscard]] std::optional<Folder> folder_beside(const std::string& name) const;

  /// A folder with just this file, for a store that cannot list the real one. `path` starts at the file's own
  /// folder.
  [[nodiscard]] std::optional<Folder> probe(const std::string& path) const;

  /// The file's folder, if its store cannot list it.
  std::optional<Location> unlisted;
  std::optional<Folder> folder;
  std::string folder_name;
  DirectoryPtr parent;  ///< Of the folder.
};

/// If a name fits a pattern in which each `#` stands for digits: those numbers.
[[nodiscard]] std::optional<std::vector<std::int64_t>> match_numbers(std::string_view name,
                                                                     std::string_view pattern);

/// The last part of the name that a file was opened by.
[[nodiscard]] std::string file_name_of(const Checkpoint& file);

/// What is wrong with each of a folder's files that is missing or damaged.
using BadShards = std::map<std::string, std::string>;

/// File names by rank.
using RankFiles = std::map<std::int64_t, std::string>;

/// The names in rank order. Throws, naming the missing file, unless the ranks are exactly 0 to `count` - 1.
[[nodiscard]] std::vector<std::string> require_all_ranks(
    const RankFiles& files, std::int64_t count, const std::function<std::string(std::int64_t)>& name_of);

/// Opens the files on all threads and passes each to `use`, with its position. Errors name the file.
void read_each(const Folder& folder, const std::vector<std::string>& names, const RunOptions& run,
               const std::function<void(std::size_t, Checkpoint&)>& use);

/// For shards that would look the same if there had been more ranks. `evidence` says what makes that
/// possible.
void doubt_last_rank(Checkpoint& out, const OpenOptions& options, std::int64_t count,
                     std::string_view evidence);

/// Throws for a file that does not belong with the others.
[[noreturn]] void fail_mixed(const std::string& file, std::string_view difference);

}  // namespace ckpt
