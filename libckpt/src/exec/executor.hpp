#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <type_traits>

#include "ckpt/io.hpp"

#include "base/bytes.hpp"

namespace ckpt {

/// The memory of one thread, reused from job to job.
struct Workspace {
  Buffer first;
  Buffer second;
};

/// Owns the threads, their buffers, progress and cancellation. All parallel work goes through it.
class Executor {
 public:
  explicit Executor(RunOptions options);

  /// Runs jobs 0 to `count` - 1, starting them in order. After a failure no new job starts, and the
  /// error of the lowest job is thrown, so the message does not depend on timing.
  void run(std::size_t count, const std::function<void(std::size_t, Workspace&)>& job) const;

  /// The same, and hands each job's small result to `fold` in job order, one at a time. Checksums and
  /// floating-point sums thus come out the same on any number of threads.
  template <typename Job, typename Fold>
  void run_and_fold(std::size_t count, const Job& job, const Fold& fold) {
    std::mutex mutex;
    std::map<std::size_t, std::invoke_result_t<Job, std::size_t, Workspace&>> waiting;
    std::size_t next = 0;
    run(count, [&](std::size_t index, Workspace& workspace) {
      auto result = job(index, workspace);
      const std::scoped_lock lock(mutex);
      waiting.emplace(index, std::move(result));
      for (; !waiting.empty() && waiting.begin()->first == next; ++next) {
        fold(next, waiting.extract(waiting.begin()).mapped());
      }
    });
  }

  /// Runs its argument once all lower jobs have run theirs.
  using InTurn = std::function<void(const std::function<void()>&)>;
  /// For jobs with one step that has to be taken in order, such as hashing. Each must take its turn once.
  void run_in_turns(std::size_t count,
                    const std::function<void(std::size_t, Workspace&, const InTurn&)>& job) const;

  /// Progress: bytes that will be moved, and bytes that were.
  void expect(std::uint64_t bytes);
  void advance(std::uint64_t bytes);

  void throw_if_cancelled() const;

 private:
  void run_jobs(std::size_t count, const std::function<void(std::size_t, Workspace&)>& job,
                const std::function<void(std::size_t)>& on_failure) const;

  RunOptions options_;
  std::mutex progress_mutex_;
  std::uint64_t done_ = 0;
  std::uint64_t total_ = 0;
};

}  // namespace ckpt
