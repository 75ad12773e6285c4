#pragma once

#include <atomic>
#include <thread>

#include "io/call_scope.hpp"

namespace ckpt::remote {

/// While it lives, this thread's requests go on for ten seconds after the call is cancelled. That lets a
/// server that answers be left clean, and one that does not answer be left at all.
class GracePeriod {
 public:
  GracePeriod();

 private:
  std::atomic<bool> is_over_ = false;
  std::jthread watcher_;
  CallScope scope_{{.cancel = &is_over_}};
};

}  // namespace ckpt::remote
