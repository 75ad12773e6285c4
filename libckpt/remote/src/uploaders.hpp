#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace ckpt::remote {

/// The threads that send one transaction's requests. After a failure no job starts, and each call throws it.
class Uploaders {
 public:
  Uploaders() = default;
  Uploaders(const Uploaders&) = delete;
  Uploaders& operator=(const Uploaders&) = delete;
  ~Uploaders() { stop(); }

  /// Waits until a thread is free, which bounds the memory that jobs hold.
  void run(std::function<void()> job);
  void wait();
  /// Breaks off the running jobs, and returns once they have ended.
  void stop();

 private:
  void work();
  void wait_until_fewer_than(std::size_t jobs, std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> waiting_;
  /// Those that wait or run.
  std::size_t jobs_ = 0;
  std::exception_ptr failure_;
  std::atomic<bool> is_stopped_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace ckpt::remote
