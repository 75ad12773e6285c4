#include "stores/local_files.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <tuple>

#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/fail.hpp"
#include "stores/temporary.hpp"

namespace ckpt {
namespace {

namespace fs = std::filesystem;

using DescriptorPtr = std::shared_ptr<const Descriptor>;

constexpr std::size_t kLargeRead = 1U << 16U;

/// Keeps the latest descriptors open. A reader holds its own reference, so eviction never breaks a read.
class DescriptorPool {
 public:
  static DescriptorPool& instance() {
    // Never destroyed: a source in a static variable may outlive any static of ours.
    static auto* const pool = new DescriptorPool;
    return *pool;
  }

  /// Returns the slot to pass to release().
  std::size_t keep(DescriptorPtr descriptor) {
    const std::scoped_lock lock(mutex_);
    next_ = (next_ + 1) % slots_.size();
    slots_[next_].swap(descriptor);
    return next_;
  }

  void release(std::size_t slot, const DescriptorPtr& descriptor) {
    const std::scoped_lock lock(mutex_);
    if (slots_[slot] == descriptor) slots_[slot].reset();
  }

 private:
  DescriptorPool() : slots_(capacity()) {
    // A forked child must not inherit the lock from a thread that it does not have.
    const auto unlock = [] { instance().mutex_.unlock(); };
    ::pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
  }

  static std::size_t capacity() {
    rlimit limit{};
    if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return 64;
    return std::clamp<std::size_t>(limit.rlim_cur / 4, 2, 8192);
  }

  std::mutex mutex_;
  std::vector<DescriptorPtr> slots_;
  std::size_t next_ = 0;
};

class FileSource final : public ByteSource {
 public:
  explicit FileSource(const fs::path& path) : name_(path.string()), absolute_path_(fs::absolute(path)) {
    keep(open(status_));
  }
  FileSource(const FileSource&) = delete;
  FileSource& operator=(const FileSource&) = delete;
  ~FileSource() override { DescriptorPool::instance().release(slot_, descriptor_.lock()); }

  std::string name() const override { return name_; }
  std::uint64_t size() const override { return static_cast<std::uint64_t>(status_.st_size); }

  DescriptorPtr acquire() const {
    const std::scoped_lock lock(mutex_);
    if (DescriptorPtr descriptor = descriptor_.lock()) return descriptor;
    struct stat status{};
    DescriptorPtr descriptor = open(status);
    if (version(status) != version(status_)) fail(ErrorKind::io, name_, "the file changed while being read");
    keep(descriptor);
    return descriptor;
  }

 private:
  static std::tuple<off_t, time_t, long> version(const struct stat& status) {
    return {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
  }

  DescriptorPtr open(struct stat& status) const {
    // Without O_NONBLOCK, opening a named pipe would hang before we could refuse it.
    auto descriptor = std::make_shared<Descriptor>(
        ::open(absolute_path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), name_, "open");
    if (::fstat(descriptor->get(), &status) != 0) fail_errno(name_, "open");
    if (!S_ISREG(status.st_mode)) fail(ErrorKind::io, name_, "it is not a regular file");
    return descriptor;
  }

  void keep(const DescriptorPtr& descriptor) const {
    descriptor_ = descriptor;
    is_streaming_ = false;
    slot_ = DescriptorPool::instance().keep(descriptor);
  }

  void read_inside(std::uint64_t offset, std::span<std::byte> out) const override {
    const DescriptorPtr descriptor = acquire();
    // Tensors are being read, and no longer just headers. This doubles the kernel's read-ahead; asking for
    // ranges with POSIX_FADV_WILLNEED was slower than not asking.
    if (out.size() >= kLargeRead && !is_streaming_.exchange(true))
      ::posix_fadvise(descriptor->get(), 0, 0, POSIX_FADV_SEQUENTIAL);
    descriptor->read_at(offset, out);
    // A job that saves over its checkpoint in place would give us half of each, and not every format has
    // CRCs.
    if (struct stat now{}; ::fstat(descriptor->get(), &now) == 0 && version(now) != version(status_))
      fail(ErrorKind::io, name_, "the file changed while being read");
  }

  std::string name_;
  fs::path absolute_path_;
  struct stat status_{};
  mutable std::mutex mutex_;
  mutable std::weak_ptr<const Descriptor> descriptor_;
  mutable std::size_t slot_ = 0;
  mutable std::atomic<bool> is_streaming_ = false;
};

class DiskDirectory final : public Directory {
 public:
  explicit DiskDirectory(fs::path path) : path_(std::move(path)) {}

  std::string name() const override { return path_.empty() ? "." : path_.string(); }

  Listing list() const override {
    Listing listing;
    std::error_code error;
    for (fs::directory_iterator entry(name(), error), end; !error && entry != end; entry.increment(error)) {
      if (is_work_in_progress(entry->path().filename().native())) continue;
      std::error_code dangling;
      (entry->is_directory(dangling)      ? listing.folders
       : entry->is_regular_file(dangling) ? listing.files
                                          : listing.unreadable)
          .push_back(entry->path().filename());
    }
    if (error) fail_system(name(), "list the folder", error);
    std::ranges::sort(listing.files);
    std::ranges::sort(listing.folders);
    std::ranges::sort(listing.unreadable);
    return listing;
  }

  SourcePtr file(const std::string& name) const override { return local_file(inside(name)); }
  DirectoryPtr folder(const std::string& name) const override { return local_folder(inside(name)); }

 private:
  /// Judges the name alone. Symbolic links are followed, since a Hub cache consists of them.
  fs::path inside(const std::string& entry) const {
    const fs::path relative(entry);
    if (entry.empty() || entry.find('\0') != std::string::npos || relative.is_absolute() ||
        std::ranges::count(relative, "..") > 0) {
      fail(ErrorKind::corrupt, name(), "it refers to \"{}\", which is outside the folder", entry);
    }
    return path_ / relative;
  }

  fs::path path_;
};

}  // namespace

SourcePtr local_file(const fs::path& path) {
  return std::make_shared<FileSource>(path);
}

DescriptorPtr descriptor_of(const ByteSource& source) {
  const auto* file = dynamic_cast<const FileSource*>(&source);
  return file != nullptr ? file->acquire() : nullptr;
}

DirectoryPtr local_folder(const fs::path& path) {
  return std::make_shared<DiskDirectory>(path);
}

}  // namespace ckpt
