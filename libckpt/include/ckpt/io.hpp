// Bytes in and out, and the options that bound a call's work.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace ckpt {

/// Bytes that can be read at any offset. Derive from it to open a checkpoint from storage of your own. The
/// library calls all members from several threads at once.
class ByteSource {
 public:
  virtual ~ByteSource() = default;

  /// The name that errors give this source. For a file, it is the path.
  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual std::uint64_t size() const = 0;

  /// Fills `out`. Throws ErrorKind::corrupt if the source ends before the range does.
  void read(std::uint64_t offset, std::span<std::byte> out) const;
  /// Reads into a new string. The range is checked before anything is allocated.
  [[nodiscard]] std::string read(std::uint64_t offset, std::uint64_t count) const;
  [[nodiscard]] std::string read_all() const { return read(0, size()); }
  /// Throws ErrorKind::corrupt unless the range lies inside the source.
  void require_range(std::uint64_t offset, std::uint64_t count) const;

  /// Return true if each read costs a round trip, as over a network. The library then announces the metadata
  /// that it is about to read, so that the source can fetch many ranges at once and keep them for a while.
  [[nodiscard]] virtual bool has_latency() const { return false; }
  /// Announces a read, without waiting for it. Any part of the range outside the source is ignored.
  void will_read(std::uint64_t offset, std::uint64_t count) const;

 private:
  // These are called only with a range that lies inside the source and is not empty.
  virtual void read_inside(std::uint64_t offset, std::span<std::byte> out) const = 0;
  virtual void will_read_inside(std::uint64_t /*offset*/, std::uint64_t /*count*/) const {}
};

using SourcePtr = std::shared_ptr<const ByteSource>;

/// A source that holds its bytes in memory.
[[nodiscard]] SourcePtr memory_source(std::string name, std::string bytes);

/// A folder of sources. Names are relative, have `/` between levels, and cannot lead out of the folder. The
/// library calls all members from several threads at once.
class Directory {
 public:
  struct Listing {
    std::vector<std::string> files;
    std::vector<std::string> folders;
    /// Names that are neither, such as broken links and pipes.
    std::vector<std::string> unreadable;

    bool operator==(const Listing&) const = default;
  };

  virtual ~Directory() = default;

  /// The name that errors give this folder.
  [[nodiscard]] virtual std::string name() const = 0;
  /// The names of the folder's direct entries, sorted.
  [[nodiscard]] virtual Listing list() const = 0;
  /// Throws ErrorKind::not_found if there is no such file.
  [[nodiscard]] virtual SourcePtr file(const std::string& name) const = 0;
  [[nodiscard]] virtual std::shared_ptr<const Directory> folder(const std::string& name) const = 0;
};

using DirectoryPtr = std::shared_ptr<const Directory>;

struct FileEntry {
  std::string name;
  std::uint64_t size = 0;
};

/// Receives the bytes of one file. Writes arrive in any order, from several threads at once.
class ByteSink {
 public:
  virtual ~ByteSink() = default;

  /// Announces the file's final size. It is called once, before the first write.
  virtual void reserve(std::uint64_t size) = 0;
  virtual void write(std::uint64_t offset, std::span<const std::byte> bytes) = 0;
  /// Return false if written bytes cannot be changed, as in an upload. Each byte is then written once, and
  /// roughly in order.
  [[nodiscard]] virtual bool can_rewrite() const { return true; }
};

/// How a call that moves tensor data runs. No result depends on these options.
struct RunOptions {
  /// 0 means one thread for each core that the CPU affinity and the cgroup allow, at least 2 and at most 32.
  unsigned threads = 0;
  /// Receives the bytes done so far and the total known so far. Worker threads call it, one at a time.
  std::function<void(std::uint64_t done, std::uint64_t total)> progress;
  /// Once this is true, the call cleans up and throws ErrorKind::cancelled. A signal handler may set it.
  const std::atomic<bool>* cancel = nullptr;
  /// The most bytes that the threads' buffers may take, which can reduce the number of threads. 0 means a
  /// quarter of the cgroup's memory limit.
  std::uint64_t memory = 0;
};

/// Bounds on the work and the memory that a file can demand. A file that exceeds one is refused with
/// ErrorKind::unsupported. Raise a limit only for a file that you trust.
struct Limits {
  /// Levels of nested containers. The default is twice what Python's recursion limit lets it pickle.
  std::uint64_t depth = 2000;
  /// The size of one pickle.
  std::uint64_t pickle_bytes = 4'000'000'000;
  /// The number of values that one pickle creates or refers to.
  std::uint64_t nodes = 200'000'000;
  /// The number of dimensions of a tensor. PyTorch's kernels stop at 64.
  std::uint64_t rank = 64;
  /// The ratio between the decompressed and the compressed size of data.
  std::uint64_t inflation = 200;
  /// The ratio between the data that a file describes, through shared references and zero strides, and the
  /// file's own size.
  std::uint64_t expansion = 1000;
};

}  // namespace ckpt
