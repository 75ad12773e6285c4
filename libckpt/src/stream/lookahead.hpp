#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>

namespace ckpt {

/// Announces what a list of jobs will read, over a hundred megabytes ahead of the threads that run them. A
/// remote source can then keep many requests under way, and fetches nothing that is not needed.
class Lookahead {
 public:
  /// `announce` calls will_read() for one job, and returns about how many bytes that is.
  Lookahead(std::size_t jobs, std::function<std::uint64_t(std::size_t)> announce);

  /// Call it at the start of each job.
  void reach(std::size_t job);

 private:
  std::size_t jobs_;
  std::function<std::uint64_t(std::size_t)> announce_;
  std::mutex mutex_;
  std::size_t announced_ = 0;
  /// The sizes of the announced jobs that have not started, and their sum.
  std::deque<std::uint64_t> waiting_;
  std::uint64_t ahead_ = 0;
};

}  // namespace ckpt
