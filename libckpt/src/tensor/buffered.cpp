#include "tensor/buffered.hpp"

#include <atomic>
#include <mutex>

#include "base/bytes.hpp"
#include "tensor/source.hpp"

namespace ckpt {
namespace {

constexpr std::int64_t kMemoryOfAllWindows = 64 * kMiB;

std::atomic<std::int64_t>& memory_left() {
  static std::atomic<std::int64_t> left = kMemoryOfAllWindows;
  return left;
}

class BufferedTensor final : public Tensor::Source {
 public:
  BufferedTensor(Tensor inner, std::size_t window_size)
      : Source(inner.dtype(), inner.shape()), inner_(std::move(inner)), window_size_(window_size) {}
  BufferedTensor(const BufferedTensor&) = delete;
  BufferedTensor& operator=(const BufferedTensor&) = delete;
  ~BufferedTensor() override { give_back(); }

  void read(std::int64_t first, std::span<std::byte> out) const override {
    const bool is_small = out.size() <= window_size_ / 4;
    std::unique_lock lock(mutex_, std::defer_lock);
    if (is_small) lock.lock();
    if (!is_small || (window_.empty() && (++small_reads_ < kReadsBeforeWindow || !take_memory()))) {
      inner_.read(first, out);
      return;
    }
    const std::size_t width = element_size(dtype());
    std::uint64_t position = static_cast<std::uint64_t>(first) * width;
    // A thread that lags behind the others would otherwise pull the window back and forth.
    if (start_ && position < *start_ && position + (kLargestLag * window_size_) >= *start_) {
      lock.unlock();
      inner_.read(first, out);
      return;
    }
    while (!out.empty()) {
      const std::uint64_t start = position / window_size_ * window_size_;
      if (start_ != start) fill(start);
      const std::size_t count = std::min<std::size_t>(out.size(), start + window_size_ - position);
      std::memcpy(out.data(), &window_[position - start], count);
      out = out.subspan(count);
      position += count;
    }
    if (position == inner_.byte_size()) give_back();
  }

  void will_read(std::int64_t first, std::int64_t count) const override {
    inner_.source().will_read(first, count);
  }

  void list_storages(std::vector<const Storage*>& out) const override { inner_.source().list_storages(out); }

  StoredRun stored_run(std::int64_t first) const override { return inner_.source().stored_run(first); }

 private:
  /// The few reads that show whether shards belong together are no start of a pass.
  static constexpr int kReadsBeforeWindow = 4;
  static constexpr std::size_t kLargestLag = 8;  // in windows

  bool take_memory() const {
    const auto size = static_cast<std::int64_t>(window_size_);
    if (memory_left().fetch_sub(size) < size) {
      memory_left() += size;
      return false;
    }
    window_.resize(window_size_);
    return true;
  }

  void give_back() const {
    memory_left() += std::ssize(std::exchange(window_, {}));
    start_.reset();
    small_reads_ = 0;
  }

  void fill(std::uint64_t start) const {
    start_.reset();
    inner_.read(static_cast<std::int64_t>(start / element_size(dtype())),
                std::span(window_).first(std::min<std::uint64_t>(window_size_, inner_.byte_size() - start)));
    start_ = start;
  }

  Tensor inner_;
  std::size_t window_size_;
  mutable std::mutex mutex_;
  mutable std::vector<std::byte> window_;
  mutable std::optional<std::uint64_t> start_;
  mutable std::int64_t small_reads_ = 0;
};

}  // namespace

Tensor buffered(Tensor tensor, std::size_t window_size) {
  // A remote file is fetched as announced, and a window would reach beyond that.
  if (const View* view = view_of(tensor); view != nullptr && view->storage->has_latency()) return tensor;
  return Tensor(std::make_shared<BufferedTensor>(std::move(tensor), window_size));
}

}  // namespace ckpt
