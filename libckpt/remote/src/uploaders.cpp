#include "uploaders.hpp"

#include <chrono>
#include <utility>

#include "io/call_scope.hpp"

namespace ckpt::remote {

void Uploaders::run(std::function<void()> job) {
  constexpr std::size_t kMostUploads = 14;
  std::unique_lock lock(mutex_);
  wait_until_fewer_than(kMostUploads, lock);
  if (threads_.size() <= jobs_) threads_.emplace_back([this] { work(); });
  ++jobs_;
  waiting_.push_back(std::move(job));
  changed_.notify_all();
}

void Uploaders::wait() {
  std::unique_lock lock(mutex_);
  wait_until_fewer_than(1, lock);
}

void Uploaders::stop() {
  std::unique_lock lock(mutex_);
  is_stopped_ = true;
  changed_.notify_all();
  lock.unlock();
  threads_.clear();
}

void Uploaders::wait_until_fewer_than(std::size_t jobs, std::unique_lock<std::mutex>& lock) {
  while (!changed_.wait_for(lock, std::chrono::milliseconds(50), [&] { return jobs_ < jobs || failure_; }))
    CallScope::current().throw_if_cancelled();
  if (failure_) std::rethrow_exception(failure_);
}

void Uploaders::work() {
  const CallScope scope({.cancel = &is_stopped_});
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return !waiting_.empty() || is_stopped_; });
    if (is_stopped_) return;
    std::function<void()> job = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    std::exception_ptr failure;
    try {
      std::exchange(job, {})();
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    if (!failure_) failure_ = failure;
    is_stopped_ = is_stopped_ || failure_;
    --jobs_;
    changed_.notify_all();
  }
}

}  // namespace ckpt::remote
