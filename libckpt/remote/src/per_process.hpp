#pragma once

#include <atomic>
#include <memory>

#include <unistd.h>

namespace ckpt::remote {

/// The process's one T. A forked child gets a new one, since it has none of its parent's threads and must not
/// use its connections. None is ever destroyed, because threads may use it while the process exits.
template <typename T>
T& per_process() {
  struct Owned {
    pid_t process = ::getpid();
    T value;
  };
  static std::atomic<Owned*> current = nullptr;
  Owned* known = current;
  if (known != nullptr && known->process == ::getpid()) return known->value;
  auto fresh = std::make_unique<Owned>();
  return current.compare_exchange_strong(known, fresh.get()) ? fresh.release()->value : known->value;
}

}  // namespace ckpt::remote
