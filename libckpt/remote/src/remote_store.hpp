#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "download.hpp"
#include "io/store.hpp"

namespace ckpt::remote {

struct ObjectFacts {
  std::uint64_t size = 0;
  std::string version;
};

/// What a listing has found, by paths below the listed folder. The path of a folder ends in `/`.
using ListedObjects = std::map<std::string, ObjectFacts>;

/// What all remote stores share. It remembers each answer, so that every reader of a file gets the same
/// version and the same cache. Its names are whole URLs.
// NOLINTNEXTLINE(misc-multiple-inheritance): the second base only gives shared_from_this()
class RemoteStore : public Store, public std::enable_shared_from_this<RemoteStore> {
 public:
  [[nodiscard]] std::optional<StoreEntry> stat(const std::string& name) const final;
  [[nodiscard]] SourcePtr file(const std::string& name) const final;
  [[nodiscard]] DirectoryPtr folder(const std::string& name) const final;
  [[nodiscard]] std::unique_ptr<Transaction> begin(const std::string& folder,
                                                   const WriteRules& rules) const override;
  [[nodiscard]] std::string absolute(const std::string& name) const final;
  [[nodiscard]] bool is_remote() const final { return true; }

  [[nodiscard]] Directory::Listing list(const std::string& folder) const;
  /// The URL of something inside a folder.
  [[nodiscard]] virtual std::string inside(const std::string& folder, const std::string& path) const {
    return folder + '/' + path;
  }
  /// For a writer, which has to see what others have done.
  void forget() const;

 protected:
  /// Returns false if the server has no such file.
  bool probe(const std::string& name, Getter getter) const;
  /// `is_deep` says that it has all levels below the folder. Paths that would lead elsewhere are left out.
  void add_listing(const std::string& folder, const ListedObjects& objects, bool is_deep) const;
  void add_folder(const std::string& name) const;

 private:
  /// Finds out what a name is, and tells the protected functions.
  virtual void look_up(const std::string& name) const = 0;
  /// Calls add_listing() for this folder or for one above it.
  virtual void look_into(const std::string& folder) const = 0;
  [[nodiscard]] virtual SourcePtr open(const std::string& name, const ObjectFacts& facts) const = 0;
  [[nodiscard]] virtual Error missing(const std::string& name) const = 0;

  struct KnownFile {
    ObjectFacts facts;
    SourcePtr source;
  };

  [[nodiscard]] bool is_listed(const std::string& folder) const;

  mutable std::mutex mutex_;
  mutable std::map<std::string, KnownFile> files_;
  mutable std::set<std::string> folders_;
  mutable std::set<std::string> looked_up_;
  /// With whether the listing was deep.
  mutable std::map<std::string, bool> listed_;
};

}  // namespace ckpt::remote
