#pragma once

#include <functional>
#include <mutex>
#include <optional>

#include "io/limits.hpp"

namespace ckpt {

/// A value that the first thread to need it computes. A failure is thrown to each caller in turn.
template <typename T>
class Lazy {
 public:
  explicit Lazy(std::function<T()> make) : make_(std::move(make)) {}

  const T& get() const {
    // Not std::call_once, which hangs after an exception on several platforms.
    const std::scoped_lock lock(mutex_);
    if (!value_) {
      const LimitScope scope(limits_);
      value_ = make_();
      make_ = nullptr;
    }
    return *value_;
  }

 private:
  mutable std::mutex mutex_;
  mutable std::function<T()> make_;
  LimitsPtr limits_ = LimitScope::current();
  mutable std::optional<T> value_;
};

}  // namespace ckpt
