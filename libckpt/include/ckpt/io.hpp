#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace ckpt {

/// Bytes that can be read at any offset, from several threads at once.
class ByteSource {
 public:
  virtual ~ByteSource() = default;

  /// What errors call this source: for a file, its path.
  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual std::uint64_t size() const = 0;

  /// Fills `out`, or throws Error.
  void read(std::uint64_t offset, std::span<std::byte> out) const;
  /// The same into a new string. The range is checked before anything is allocated.
  [[nodiscard]] std::string read(std::uint64_t offset, std::uint64_t count) const;
  /// Throws Error unless the range lies inside the source.
  void require_range(std::uint64_t offset, std::uint64_t count) const;

  /// Where the bytes lie, as they are, in a source that is no part of another.
  struct Place {
    const ByteSource* file = nullptr;
    std::uint64_t offset = 0;
  };
  [[nodiscard]] virtual Place place() const { return {this, 0}; }

 private:
  /// Called only with a range that lies inside the source and is not empty.
  virtual void read_inside(std::uint64_t offset, std::span<std::byte> out) const = 0;
};

using SourcePtr = std::shared_ptr<const ByteSource>;

/// A regular file. Descriptors are pooled, so any number of files may be open.
/// A read throws Error if the file has shrunk, or was replaced while its descriptor was closed.
[[nodiscard]] SourcePtr file_source(const std::filesystem::path& path);
[[nodiscard]] SourcePtr memory_source(std::string name, std::string bytes);
/// A part of another source, under the same name.
[[nodiscard]] SourcePtr window(SourcePtr source, std::uint64_t offset, std::uint64_t size);

/// A folder of sources. Names are relative, with `/` between levels, and cannot leave the folder.
class Directory {
 public:
  struct Listing {
    std::vector<std::string> files;
    std::vector<std::string> folders;
  };

  virtual ~Directory() = default;

  [[nodiscard]] virtual std::string name() const = 0;
  /// The folder's own entries, sorted.
  [[nodiscard]] virtual Listing list() const = 0;
  /// Throws Error if there is no such file. May be called from several threads at once.
  [[nodiscard]] virtual SourcePtr file(const std::string& name) const = 0;
  [[nodiscard]] virtual std::shared_ptr<const Directory> folder(const std::string& name) const = 0;
};

using DirectoryPtr = std::shared_ptr<const Directory>;

[[nodiscard]] DirectoryPtr disk_directory(const std::filesystem::path& path);

/// Where a file's bytes go. Writes arrive in any order, from several threads at once.
class ByteSink {
 public:
  virtual ~ByteSink() = default;

  /// Announces the final size, once, before the first write.
  virtual void reserve(std::uint64_t size) = 0;
  virtual void write(std::uint64_t offset, std::span<const std::byte> bytes) = 0;
};

/// How a call that moves tensor bytes runs. No result depends on these.
struct RunOptions {
  /// 0 means one per core that affinity and the cgroup allow, at least 2 and at most 8.
  unsigned threads = 0;
  /// Told the bytes done and the bytes known to be due; called from worker threads, one at a time.
  std::function<void(std::uint64_t done, std::uint64_t total)> progress;
  /// Once true, the call cleans up and throws ErrorKind::cancelled. A signal handler may set it.
  const std::atomic<bool>* cancel = nullptr;
  /// The most bytes for the threads' buffers, which may mean fewer threads. 0 means a quarter of the cgroup's
  /// limit.
  std::uint64_t memory = 0;
};

}  // namespace ckpt
