#include "io/executor.hpp"

#include <algorithm>
#include <atomic>
#include <exception>
#include <system_error>
#include <thread>
#include <vector>

#include <sched.h>

#include "io/fail.hpp"

namespace ckpt {
namespace {

unsigned default_threads() {
  cpu_set_t allowed;
  const int cores = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 0;
  // Two overlap reading with writing even on one core. The cap keeps the buffers small on large machines.
  return static_cast<unsigned>(std::clamp(cores, 2, 8));
}

}  // namespace

Executor::Executor(RunOptions options) : options_(std::move(options)) {
  if (options_.threads == 0) options_.threads = default_threads();
}

void Executor::run(std::size_t count, const std::function<void(std::size_t, Workspace&)>& job) const {
  std::atomic<std::size_t> next = 0;
  std::mutex failure_mutex;
  std::size_t failed_job = count;
  std::exception_ptr failure;

  const auto work = [&] {
    Workspace workspace;
    for (std::size_t index = next++; index < count; index = next++) {
      try {
        throw_if_cancelled();
        job(index, workspace);
      } catch (...) {
        next = count;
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
  if (options_.cancel != nullptr && *options_.cancel) fail(ErrorKind::cancelled, {}, "interrupted");
}

}  // namespace ckpt
