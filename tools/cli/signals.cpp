#include "signals.hpp"

namespace ckpt::cli {
namespace {

std::atomic<bool> stop_requested = false;
std::atomic<int> deferred_signal = 0;

void defer(int signal) {
  deferred_signal = signal;
  stop_requested = true;
}

}  // namespace

const std::atomic<bool>& interrupted() {
  return stop_requested;
}

DeferredSignals::DeferredSignals() {
  struct sigaction deferring{};
  deferring.sa_handler = defer;
  deferring.sa_flags = SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    sigaction(signal, nullptr, &previous_[signal]);
    // nohup ignores SIGHUP on purpose.
    if (previous_[signal].sa_handler != SIG_IGN) sigaction(signal, &deferring, nullptr);
  }
}

DeferredSignals::~DeferredSignals() {
  for (const auto& [signal, action] : previous_) sigaction(signal, &action, nullptr);
}

void raise_deferred_signal() {
  if (deferred_signal != 0) std::raise(deferred_signal);
}

}  // namespace ckpt::cli
