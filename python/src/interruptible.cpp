#include "interruptible.hpp"

#include <atomic>
#include <chrono>
#include <future>
#include <memory>
#include <thread>

#include <pthread.h>
#include <unistd.h>

namespace ckpt::python {
namespace {

std::atomic<int> running_calls = 0;

/// At exit, Python ends a daemon thread that asks for the GIL by unwinding its stack, which no binding
/// survives. Such a thread cancels its work instead, and sleeps until the process is gone.
template <typename Wait>
void without_gil(std::atomic<bool>& cancel, const Wait& wait) {
  const auto give_up = [&] {
    cancel = true;
    while (true) ::pause();
  };
  PyThreadState* const state = PyEval_SaveThread();
  wait();
  try {
    if (Py_IsInitialized() == 0) give_up();
    PyEval_RestoreThread(state);
  } catch (...) {
    give_up();
  }
}

/// Gives those cancelled calls the time to remove what they have begun to write.
void wait_for_running_calls() {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
  while (running_calls > 0 && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
}

}  // namespace

void prepare_for_exit() {
  Py_AtExit(wait_for_running_calls);
  ::pthread_atfork(nullptr, nullptr, [] { running_calls = 0; });
}

void run_interruptibly(const std::function<void(const RunOptions&)>& work, nb::handle progress) {
  std::atomic<bool> cancel = false;
  std::atomic<std::uint64_t> done = 0;
  std::atomic<std::uint64_t> total = 0;
  RunOptions run{.cancel = &cancel};
  if (!progress.is_none()) {
    run.progress = [&](std::uint64_t now_done, std::uint64_t now_total) {
      total = now_total;
      done = now_done;
    };
  }
  std::future<void> finished = std::async(std::launch::async, [&] {
    ++running_calls;
    const std::unique_ptr<std::atomic<int>, void (*)(std::atomic<int>*)> counted(
        &running_calls, [](std::atomic<int>* count) { --*count; });
    work(run);
  });
  try {
    for (bool is_finished = false; !is_finished;) {
      without_gil(cancel, [&] {
        is_finished = finished.wait_for(std::chrono::milliseconds(50)) == std::future_status::ready;
      });
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      if (const std::uint64_t so_far = done; so_far > 0) progress(so_far, total.load());
    }
  } catch (const nb::python_error&) {
    cancel = true;
    without_gil(cancel, [&] { finished.wait(); });
    throw;
  }
  finished.get();
}

}  // namespace ckpt::python
