#include "remote_file.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <thread>
#include <vector>

#include "extents.hpp"
#include "io/call_scope.hpp"
#include "per_process.hpp"
#include "wanted_ranges.hpp"

namespace ckpt::remote {
namespace {

constexpr int kMostDownloads = 32;
constexpr std::uint64_t kLargestRequest = 9 * kMiB;
constexpr std::uint64_t kSmallestGuess = 16 * kKiB;
constexpr std::uint64_t kLargestGuess = 64 * kMiB;

struct OpenObject {
  std::uint64_t id = 0;
  std::shared_ptr<Download> download;
  std::atomic<bool> is_closed = false;
  /// Reads that follow each other through the file, and that were not announced ahead of time.
  struct Run {
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
    /// How often a read had to wait for a request of its own.
    int misses = 0;
    std::uint64_t guessed_end = 0;
  } run;
};

using ObjectPtr = std::shared_ptr<OpenObject>;

/// The threads and the memory that all remote files share.
class Fetcher {
 public:
  void keep_start(const ObjectPtr& object, std::string_view start) {
    const std::scoped_lock lock(mutex_);
    extents_.make_room(start.size(), /*is_urgent=*/true);
    extents_.add({.file = object->id, .end = start.size(), .is_guess = true, .is_ready = true})
        ->write(0, bytes_of(start));
  }

  /// Nothing is fetched until the next read, so that a batch of announcements is joined first.
  void announce(const ObjectPtr& object, std::uint64_t begin, std::uint64_t end) {
    const std::scoped_lock lock(mutex_);
    announced_.emplace_back(object, Range{object->id, begin, end});
  }

  void read(const ObjectPtr& object, std::uint64_t offset, std::span<std::byte> out) {
    const Call call = CallScope::current();
    while (!out.empty()) {
      std::unique_lock lock(mutex_);
      for (const auto& [other, range] : std::exchange(announced_, {})) want(other, range);
      const bool is_miss = !extents_.containing(object->id, offset);
      const ExtentPtr extent = extent_for(object, offset, offset + out.size());
      const std::span<std::byte> part = out.first(std::min<std::uint64_t>(out.size(), extent->end - offset));
      if (extent->is_guess || (is_miss && wanted_.empty())) guess_ahead(object, offset, part.size(), is_miss);
      start_worker();
      while (!arrived_.wait_for(lock, std::chrono::milliseconds(50), [&] { return extent->is_ready; }))
        call.throw_if_cancelled();
      if (extent->failure) {
        extents_.drop(*extent);
        std::rethrow_exception(extent->failure);
      }
      extents_.note_use(*extent, part.size());
      lock.unlock();
      extent->read(offset, part);
      offset += part.size();
      out = out.subspan(part.size());
    }
  }

  void close(OpenObject& object) {
    object.is_closed = true;
    const std::scoped_lock lock(mutex_);
    std::erase_if(announced_, [&](const auto& entry) { return entry.second.file == object.id; });
    objects_.erase(object.id);
    wanted_.drop_file(object.id);
    extents_.drop_file(object.id);
  }

 private:
  using Range = WantedRanges::Range;
  using Job = std::pair<ObjectPtr, ExtentPtr>;

  void want(const ObjectPtr& object, Range range) {
    objects_.try_emplace(object->id, object);
    range.end = std::min(range.end, object->download->size());
    while (range.begin < range.end) {
      const ExtentPtr held = extents_.containing(range.file, range.begin);
      // Fetching a few bytes again costs less than cutting a request in two.
      if (held && held->is_ready && held->end - held->begin <= kSmallestGuess &&
          range.end - range.begin > 2 * kSmallestGuess) {
        extents_.drop(*held);
        wanted_.add({range.file, held->begin, held->end, range.is_guess});
        continue;
      }
      const std::uint64_t end =
          held ? held->end : std::min(range.end, extents_.next_begin(range.file, range.begin));
      if (!held) wanted_.add({range.file, range.begin, end, range.is_guess});
      if (held && !range.is_guess) extents_.note_announcement(*held);
      if (held && !range.is_guess && range.end - range.begin >= kBlockSize) held->is_guess = false;
      range.begin = end;
    }
  }

  /// A range is cut into equal requests, since a small rest would cost a round trip too.
  static std::uint64_t first_request_of(const Range& range) {
    const std::uint64_t size = range.end - range.begin;
    return divide_up(size, divide_up(size, kLargestRequest));
  }

  /// A range that nobody has started on goes to the front of the queue.
  ExtentPtr extent_for(const ObjectPtr& object, std::uint64_t offset, std::uint64_t end) {
    if (ExtentPtr held = extents_.containing(object->id, offset)) return held;
    if (!wanted_.containing(object->id, offset))
      want(object, {object->id, offset, std::max(end, offset + kSmallestGuess), true});
    Range range = wanted_.containing(object->id, offset).value();
    if (offset - range.begin > kLargestRequest / 2 ||
        extents_.next_begin(range.file, range.begin) <= offset ||
        extents_.containing(range.file, range.begin))
      range.begin = offset;
    extents_.make_room(first_request_of(range), /*is_urgent=*/true);
    return urgent_.emplace_back(object, claim(range)).second;
  }

  /// The longer a run of reads is, the further it is assumed to go on.
  void guess_ahead(const ObjectPtr& object, std::uint64_t offset, std::uint64_t size, bool is_miss) {
    // A connection fetches about this much in the time of a round trip, so a shorter jump is cheaper to fetch
    // than to skip.
    constexpr std::uint64_t kLongestJump = 2 * kMiB;
    constexpr int kMissesOfARun = 4;
    OpenObject::Run& run = object->run;
    if (offset + kLargestRequest < run.end || offset > run.end + kLongestJump) run = {offset, offset};
    run.end = std::max(run.end, offset + size);
    run.misses += is_miss ? 1 : 0;
    const std::uint64_t ahead = std::min(2 * (run.end - run.begin), kLargestGuess);
    if (run.misses < kMissesOfARun || run.end + ahead < run.guessed_end + (ahead / 4)) return;
    want(object, {object->id, std::max(run.end, run.guessed_end), run.end + ahead, true});
    run.guessed_end = run.end + ahead;
  }

  /// Makes the start of a wanted range an extent. Returns null if that part is held already, as a joined hole
  /// may be.
  ExtentPtr claim(Range range) {
    const ExtentPtr held = extents_.containing(range.file, range.begin);
    range.end = std::min(range.end, held ? held->end : extents_.next_begin(range.file, range.begin));
    range.end = range.begin + first_request_of(range);
    wanted_.remove(range);
    return held ? nullptr : extents_.add({range.file, range.begin, range.end, range.is_guess});
  }

  std::optional<Job> next_job() {
    if (!urgent_.empty()) {
      Job job = std::move(urgent_.front());
      urgent_.pop_front();
      return job;
    }
    while (!wanted_.empty() && has_room()) {
      const ObjectPtr object = objects_.at(wanted_.oldest().file);
      if (const ExtentPtr extent = claim(wanted_.oldest())) return Job(object, extent);
    }
    return std::nullopt;
  }

  bool has_room() {
    return extents_.make_room(first_request_of(wanted_.oldest()),
                              /*is_urgent=*/false);
  }

  /// Each worker that finds a job starts the next one.
  void start_worker() {
    if (urgent_.empty() && (wanted_.empty() || !has_room())) return;
    if (idle_ > 0) {
      has_jobs_.notify_one();
    } else if (workers_ < kMostDownloads) {
      std::thread([this] { work(); }).detach();
      ++workers_;
    }
  }

  void work() {
    std::unique_lock lock(mutex_);
    for (bool is_bored = false; true;) {
      if (const std::optional<Job> job = next_job()) {
        start_worker();
        lock.unlock();
        fetch(*job->first, *job->second);
        lock.lock();
        job->second->is_ready = true;
        arrived_.notify_all();
        is_bored = false;
        continue;
      }
      if (is_bored) break;
      ++idle_;
      is_bored = has_jobs_.wait_for(lock, std::chrono::seconds(2)) == std::cv_status::timeout;
      --idle_;
    }
    --workers_;
  }

  static void fetch(const OpenObject& object, Extent& extent) {
    const CallScope scope({.cancel = &object.is_closed});
    try {
      object.download->fetch(extent.begin, extent.end,
                             [&extent, position = extent.begin](std::span<const std::byte> bytes) mutable {
                               extent.write(std::exchange(position, position + bytes.size()), bytes);
                             });
    } catch (...) {
      extent.failure = std::current_exception();
    }
  }

  std::mutex mutex_;
  std::condition_variable has_jobs_;
  std::condition_variable arrived_;
  std::map<std::uint64_t, ObjectPtr> objects_;
  std::vector<std::pair<ObjectPtr, Range>> announced_;
  WantedRanges wanted_;
  Extents extents_;
  std::deque<Job> urgent_;
  int workers_ = 0;
  int idle_ = 0;
};

class RemoteFile final : public ByteSource {
 public:
  RemoteFile(std::shared_ptr<Download> download, std::string_view start) {
    static std::atomic<std::uint64_t> next_id = 0;
    object_->id = next_id++;
    object_->download = std::move(download);
    if (!start.empty()) per_process<Fetcher>().keep_start(object_, start);
  }
  RemoteFile(const RemoteFile&) = delete;
  RemoteFile& operator=(const RemoteFile&) = delete;
  ~RemoteFile() override { per_process<Fetcher>().close(*object_); }

  [[nodiscard]] std::string name() const override { return object_->download->name(); }
  [[nodiscard]] std::uint64_t size() const override { return object_->download->size(); }
  [[nodiscard]] bool has_latency() const override { return true; }

 private:
  void read_inside(std::uint64_t offset, std::span<std::byte> out) const override {
    per_process<Fetcher>().read(object_, offset, out);
  }
  void will_read_inside(std::uint64_t offset, std::uint64_t count) const override {
    per_process<Fetcher>().announce(object_, offset, offset + count);
  }

  ObjectPtr object_ = std::make_shared<OpenObject>();
};

}  // namespace

SourcePtr remote_file(std::shared_ptr<Download> download, std::string_view start) {
  return std::make_shared<RemoteFile>(std::move(download), start);
}

}  // namespace ckpt::remote
