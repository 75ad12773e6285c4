// What a remote store has to know of the call that it serves. Like the limits, it gets there through the
// thread.
#pragma once

#include <atomic>

namespace ckpt {

struct Call {
  const std::atomic<bool>* cancel = nullptr;
  /// Whether requests to S3 go without credentials.
  bool is_anonymous = false;

  [[nodiscard]] bool is_cancelled() const { return cancel != nullptr && *cancel; }
  void throw_if_cancelled() const;
};

/// While it lives, the thread that made it works for this call.
class CallScope {
 public:
  explicit CallScope(Call call);
  CallScope(const CallScope&) = delete;
  CallScope& operator=(const CallScope&) = delete;
  ~CallScope();

  [[nodiscard]] static Call current();
  /// The current call, with this flag for cancelling it unless that is null.
  [[nodiscard]] static Call cancelled_by(const std::atomic<bool>* cancel);

 private:
  Call outer_;
};

}  // namespace ckpt
