#include "exec/executor.hpp"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <system_error>
#include <thread>
#include <vector>

#include "base/fail.hpp"
#include "exec/budget.hpp"
#include "io/call_scope.hpp"
#include "io/limits.hpp"

namespace ckpt {
namespace {

class Turns {
 public:
  void take(std::size_t index, const std::function<void()>& step) {
    std::unique_lock lock(mutex_);
    moved_.wait(lock, [&] { return next_ == index || first_failed_ < index; });
    // The lower job's own error is the one that is reported.
    if (next_ != index) fail(ErrorKind::cancelled, {}, "an earlier job failed");
    lock.unlock();
    step();
    lock.lock();
    ++next_;
    moved_.notify_all();
  }

  void give_up(std::size_t index) {
    const std::scoped_lock lock(mutex_);
    first_failed_ = std::min(first_failed_, index);
    moved_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable moved_;
  std::size_t next_ = 0;
  std::size_t first_failed_ = SIZE_MAX;
};

}  // namespace

Executor::Executor(RunOptions options) : options_(std::move(options)) {
  options_.threads = thread_count(options_);
}

void Executor::run(std::size_t count, const std::function<void(std::size_t, Workspace&)>& job) const {
  run_jobs(count, job, [](std::size_t /*index*/) {});
}

void Executor::run_jobs(std::size_t count, const std::function<void(std::size_t, Workspace&)>& job,
                        const std::function<void(std::size_t)>& on_failure) const {
  std::atomic<std::size_t> next = 0;
  std::mutex failure_mutex;
  std::size_t failed_job = count;
  std::exception_ptr failure;

  const auto work = [&, limits = LimitScope::current(), call = CallScope::cancelled_by(options_.cancel)] {
    const LimitScope scope(limits);
    const CallScope call_scope(call);
    Workspace workspace;
    for (std::size_t index = next++; index < count; index = next++) {
      try {
        throw_if_cancelled();
        job(index, workspace);
      } catch (...) {
        next = count;
        on_failure(index);
        const std::scoped_lock lock(failure_mutex);
        if (index < failed_job) {
          failed_job = index;
          failure = std::current_exception();
        }
      }
    }
  };

  std::vector<std::jthread> helpers;
  while (helpers.size() + 1 < std::min<std::size_t>(options_.threads, count)) {
    try {
      helpers.emplace_back(work);
    } catch (const std::system_error&) {
      break;  // the system allows no more threads; those we have do the work
    }
  }
  work();
  helpers.clear();
  if (failure) std::rethrow_exception(failure);
}

void Executor::run_in_turns(std::size_t count,
                            const std::function<void(std::size_t, Workspace&, const InTurn&)>& job) const {
  Turns turns;
  run_jobs(
      count,
      [&](std::size_t index, Workspace& workspace) {
        job(index, workspace, [&](const std::function<void()>& step) { turns.take(index, step); });
      },
      [&](std::size_t index) { turns.give_up(index); });
}

void Executor::expect(std::uint64_t bytes) {
  const std::scoped_lock lock(progress_mutex_);
  total_ += bytes;
}

void Executor::advance(std::uint64_t bytes) {
  if (!options_.progress) return;
  const std::scoped_lock lock(progress_mutex_);
  done_ += bytes;
  options_.progress(done_, std::max(done_, total_));
}

void Executor::throw_if_cancelled() const {
  Call{options_.cancel}.throw_if_cancelled();
}

}  // namespace ckpt
