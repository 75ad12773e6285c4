#include "stores/spill.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <utility>

#include <fcntl.h>
#include <linux/falloc.h>
#include <pthread.h>
#include <unistd.h>

#include "base/bytes.hpp"
#include "stores/descriptor.hpp"

namespace ckpt {
namespace {

/// How often this process and its parents have forked. Both sides of a fork go on reading the spill file that
/// they share, so neither may append to it or free its blocks.
unsigned fork_count() {
  static std::atomic<unsigned> forks = 0;
  [[maybe_unused]] static const int registered = ::pthread_atfork([] { ++forks; }, nullptr, nullptr);
  return forks;
}

class SpillFile {
 public:
  explicit SpillFile(std::string path)
      : descriptor_(::mkostemp(path.data(), O_CLOEXEC), "a temporary file under $TMPDIR", "create") {
    ::unlink(path.c_str());
  }

  static std::shared_ptr<SpillFile> shared() {
    static std::mutex mutex;
    static std::weak_ptr<SpillFile> current;
    const std::scoped_lock lock(mutex);
    std::shared_ptr<SpillFile> file = current.lock();
    if (!file || file->forks_ != fork_count()) {
      // /tmp is often held in memory; /var/tmp is on disk.
      const char* folder = std::getenv("TMPDIR");  // NOLINT(concurrency-mt-unsafe): only setenv would race
      if (folder == nullptr || *folder == '\0')
        folder = ::access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
      current = file = std::make_shared<SpillFile>(std::string(folder) + "/ckpt-spill-XXXXXX");
    }
    return file;
  }

  std::uint64_t append(std::span<const std::byte> bytes) {
    const std::uint64_t offset = size_.fetch_add(bytes.size());
    descriptor_.write_at(offset, bytes);
    return offset;
  }

  void read(std::uint64_t offset, std::span<std::byte> out) const { descriptor_.read_at(offset, out); }

  /// Frees the room at once, where the file system can.
  void release(std::uint64_t offset, std::uint64_t size) const {
    if (forks_ != fork_count()) return;
    ::fallocate(descriptor_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
                static_cast<off_t>(size));
  }

 private:
  Descriptor descriptor_;
  std::atomic<std::uint64_t> size_ = 0;
  unsigned forks_ = fork_count();
};

class SpilledSource final : public ByteSource {
 public:
  SpilledSource(std::string name, const Stream& stream) : name_(std::move(name)), file_(SpillFile::shared()) {
    Buffer buffer;
    const std::span<std::byte> block = buffer.take(kBlockSize);
    for (std::size_t count = kBlockSize; count == kBlockSize; size_ += count) {
      count = stream(block);
      block_offsets_.push_back(file_->append(block.first(count)));
    }
  }

  SpilledSource(const SpilledSource&) = delete;
  SpilledSource& operator=(const SpilledSource&) = delete;

  ~SpilledSource() override {
    for (std::uint64_t left = size_; const std::uint64_t offset : block_offsets_)
      file_->release(offset, std::min<std::uint64_t>(std::exchange(left, left - kBlockSize), kBlockSize));
  }

  std::string name() const override { return name_; }
  std::uint64_t size() const override { return size_; }

 private:
  void read_inside(std::uint64_t offset, std::span<std::byte> out) const override {
    while (!out.empty()) {
      const std::size_t count = std::min<std::size_t>(out.size(), kBlockSize - (offset % kBlockSize));
      file_->read(block_offsets_[offset / kBlockSize] + (offset % kBlockSize), out.first(count));
      offset += count;
      out = out.subspan(count);
    }
  }

  std::string name_;
  std::shared_ptr<SpillFile> file_;
  std::vector<std::uint64_t> block_offsets_;  // threads spill at once, so our blocks are not adjacent
  std::uint64_t size_ = 0;
};

}  // namespace

SourcePtr spill(std::string name, const Stream& stream) {
  return std::make_shared<SpilledSource>(std::move(name), stream);
}

SourcePtr scratch_copy(std::string bytes) {
  static std::atomic<std::int64_t> memory_left = 64 * kMiB;
  const std::int64_t size = std::ssize(bytes);
  if (memory_left.fetch_sub(size) >= size) {
    SourcePtr held = memory_source({}, std::move(bytes));
    return {held.get(), [held, size](const ByteSource* /*source*/) { memory_left += size; }};
  }
  memory_left += size;
  std::span<const std::byte> rest = bytes_of(bytes);
  return spill({}, [&](std::span<std::byte> out) {
    const std::size_t count = std::min(out.size(), rest.size());
    std::ranges::copy(std::exchange(rest, rest.subspan(count)).first(count), out.begin());
    return count;
  });
}

}  // namespace ckpt
