// A signal must not leave a temporary file behind, so while one exists it only asks the work to stop.
#pragma once

#include <atomic>
#include <csignal>
#include <map>

namespace ckpt::cli {

/// For RunOptions::cancel.
[[nodiscard]] const std::atomic<bool>& interrupted();

/// While one lives, SIGINT, SIGTERM and SIGHUP set interrupted() instead of ending the process.
class DeferredSignals {
 public:
  DeferredSignals();
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;
  ~DeferredSignals();

 private:
  std::map<int, struct sigaction> previous_;
};

/// Ends the process by the signal that was deferred, if any was, so that the shell sees it.
void raise_deferred_signal();

}  // namespace ckpt::cli
