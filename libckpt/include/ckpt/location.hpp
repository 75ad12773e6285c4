#pragma once

#include <concepts>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>

#include "ckpt/io.hpp"

namespace ckpt {

/// Private to the library.
class Store;

/// The place of a file or a folder. A string or a path converts to it implicitly, so `open("model.pt")`
/// works. It is a plain value that threads may share, and making one touches no file.
///
/// A URL such as "s3://bucket/key" needs `register_remote_stores()` from ckpt/remote.hpp. Its Location and
/// the copies of that remember what they have seen of the store, so make a new one to see later changes.
class Location {
 public:
  Location() : Location(local_store(), {}) {}

  /// A path on this machine, or a URL.
  template <std::convertible_to<std::filesystem::path> Path>
  Location(const Path& path)  // NOLINT(*-explicit-*): callers pass paths
      : Location(named(std::filesystem::path(path).string())) {}

  Location(std::shared_ptr<const Store> store, std::string name)
      : store_(std::move(store)), name_(std::move(name)) {}

  /// The name within its store, which errors and reports show. For a local file, it is the path as given.
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const std::shared_ptr<const Store>& store() const { return store_; }

  /// A file or a folder inside this folder.
  [[nodiscard]] friend Location operator/(const Location& folder, const std::string& name) {
    return {folder.store_, std::filesystem::path(folder.name_) / name};
  }

 private:
  static std::shared_ptr<const Store> local_store();
  static Location named(std::string name);

  std::shared_ptr<const Store> store_;
  std::string name_;
};

/// Opens a regular file, and throws Error if that fails. Any number of files may be open at once. A read
/// throws ErrorKind::io if the file has changed since it was opened.
[[nodiscard]] SourcePtr file_at(const Location& location);

/// The folder at a location. A folder that is missing is an error only once it is listed.
[[nodiscard]] DirectoryPtr folder_at(const Location& location);

}  // namespace ckpt
