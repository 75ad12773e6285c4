#include "grace_period.hpp"

#include <chrono>
#include <condition_variable>
#include <mutex>

namespace ckpt::remote {

GracePeriod::GracePeriod()
    : watcher_([this, call = CallScope::current()](const std::stop_token& stop) {
        std::mutex mutex;
        std::unique_lock lock(mutex);
        std::condition_variable_any stopped;
        const auto sleep = [&](std::chrono::milliseconds time) {
          stopped.wait_for(lock, stop, time, [] { return false; });
        };
        while (!stop.stop_requested() && !call.is_cancelled()) sleep(std::chrono::milliseconds(100));
        sleep(std::chrono::seconds(10));
        is_over_ = true;
      }) {}

}  // namespace ckpt::remote
