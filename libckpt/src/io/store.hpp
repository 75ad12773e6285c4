// Where files are kept. All reading and writing goes through a Store, and only the local one, in stores/,
// calls the file system. tests/library/store_test.cpp holds every store to this contract.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/location.hpp"  // IWYU pragma: export

#include "io/window.hpp"

namespace ckpt {

/// What a store knows about a name. `kind`, `size` and `identity` are those of a link's target.
struct StoreEntry {
  enum class Kind : std::uint8_t {
    file,
    folder,
    special,  ///< A pipe, a socket or a device.
    broken_link,
  };

  Kind kind = Kind::file;
  std::uint64_t size = 0;
  /// Changes whenever the entry is written to or replaced.
  std::string version;
  /// Changes whenever the content may have changed, and is the same on every machine that sees the file.
  std::string content_stamp;
  /// The same for all names of one file.
  std::string identity;
  bool is_link = false;
  /// Whether the name stands for a descriptor of the process, as /dev/stdout does.
  bool is_stream = false;
};

/// The block size of XFS and Btrfs as they are usually made.
constexpr std::uint64_t kSharedBlock = 4096;

/// A file that is being written as part of a transaction.
class StagedFile : public ByteSink {
 public:
  /// Makes these bytes share the blocks at `from`. Both offsets and the size are multiples of kSharedBlock.
  /// Returns false if `from` is no file of this store, and throws if the store or its file system cannot
  /// share blocks.
  virtual bool share_blocks(std::uint64_t offset, Place from, std::uint64_t size);
  /// Ends the writing. It reports the errors that a store finds late, such as a full disk on NFS.
  virtual void finish() = 0;
};

struct WriteRules {
  /// Several processes may build one output. The leader begins first, and is the only one to commit.
  enum class Role : std::uint8_t { alone, leader, member };

  /// What errors call the output as a whole.
  std::string name;
  /// Whether the commit waits until the files are on the disk. It always does if it replaces any.
  bool sync = false;
  /// The output grants no access that one of these denies.
  std::vector<Location> sources;
  /// Whether the folder collects files that are each whole by themselves, as a folder of releases does. It is
  /// then created at once, so that others can add to it too.
  bool is_collection = false;
  Role role = Role::alone;
};

/// How the name of the folder starts in which a commit keeps the old files until the new ones are in place.
constexpr std::string_view kReplacedFolder = "ckpt-replaced-";

/// Files that appear in one folder together, or not at all. Destroying it before commit() discards them.
/// Names are relative to the folder. Several threads may call create() and link() at once.
class Transaction {
 public:
  virtual ~Transaction() = default;

  /// Replaces any staged file of that name.
  [[nodiscard]] virtual std::unique_ptr<StagedFile> create(const std::string& name) = 0;
  /// Only needed for a folder that stays empty.
  virtual void create_folder(const std::string& name) = 0;
  /// Gives a staged file a second name, and returns false if the store cannot do that.
  [[nodiscard]] virtual bool link(const std::string& from, const std::string& to) = 0;
  virtual void rename(const std::string& from, const std::string& to) = 0;
  virtual void discard(const std::string& name) = 0;

  /// The staged files with their versions, which the commit keeps. A remote store knows them only after it.
  [[nodiscard]] virtual std::map<std::string, std::string> staged() const = 0;
  /// A remote store can do this only in a collection.
  [[nodiscard]] virtual SourcePtr read_back(const std::string& name) const = 0;

  /// Makes the commit replace a file that the folder has, or remove it if none is staged under its name.
  /// Call it before creating the new file.
  virtual void supersede(const std::string& name, const std::string& version) = 0;

  /// Waits until no other transaction holds the folder's lock, and then holds it until this one ends.
  virtual void lock() = 0;
  /// Whether the staged files outlast this object. A leader keeps them for the next leader to find, if
  /// can_resume(), and a member keeps those that it has handed over.
  virtual void keep_on_failure(bool keeps) = 0;
  [[nodiscard]] virtual bool can_resume() const { return true; }
  /// Where a leader cannot see its members' files, it adopts what they hand over.
  [[nodiscard]] virtual std::string hand_over() { return {}; }
  virtual void adopt(const std::string& /*handed_over*/) {}

  /// Makes the staged files appear. `last` is the one that makes the folder loadable, so it is the first to
  /// be taken away and the last to be put in place.
  ///
  /// It changes nothing and throws ErrorKind::io if a superseded file no longer has its version, and
  /// ErrorKind::exists if a staged name is taken by any other file.
  virtual void commit(const std::string& last) = 0;
};

/// Fills as much of its argument as it can and returns how much that was. Only the last call gives less.
using Stream = std::function<std::size_t(std::span<std::byte>)>;

/// Names have `/` between levels. The sources and folders of a store are named by their full names in it.
class Store {
 public:
  virtual ~Store() = default;

  [[nodiscard]] virtual std::optional<StoreEntry> stat(const std::string& name) const = 0;
  [[nodiscard]] virtual SourcePtr file(const std::string& name) const = 0;
  [[nodiscard]] virtual DirectoryPtr folder(const std::string& name) const = 0;
  /// A folder that does not exist yet appears at the commit. One that exists is filled, and never swapped.
  [[nodiscard]] virtual std::unique_ptr<Transaction> begin(const std::string& folder,
                                                           const WriteRules& rules) const = 0;

  /// Whether its names are URLs. Each file then has just one name, and folders need not be made.
  [[nodiscard]] virtual bool is_remote() const { return false; }
  /// False if its folders seem empty, although their files can be opened by name.
  [[nodiscard]] virtual bool can_list() const { return true; }

  /// Reads from front to back. A store that has pipes reads those too.
  [[nodiscard]] virtual Stream stream(const std::string& name) const;
  /// The name from the store's root on, without `.` and `..`.
  [[nodiscard]] virtual std::string absolute(const std::string& name) const;
  /// The absolute name with every link followed.
  [[nodiscard]] virtual std::string resolve(const std::string& name) const { return absolute(name); }
};

// The errors of Transaction::commit().
[[noreturn]] void fail_exists(const std::string& name);
[[noreturn]] void fail_changed(const std::string& name);

}  // namespace ckpt
