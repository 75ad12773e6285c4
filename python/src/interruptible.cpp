#include "interruptible.hpp"

#include <atomic>
#include <chrono>
#include <future>

namespace ckpt::python {
namespace {

bool finishes_soon(const std::future<void>& finished) {
  const nb::gil_scoped_release unlocked;
  return finished.wait_for(std::chrono::milliseconds(50)) == std::future_status::ready;
}

}  // namespace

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
  std::future<void> finished = std::async(std::launch::async, work, run);
  try {
    for (bool is_finished = false; !is_finished;) {
      is_finished = finishes_soon(finished);
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      if (const std::uint64_t so_far = done; so_far > 0) progress(so_far, total.load());
    }
  } catch (const nb::python_error&) {
    cancel = true;
    const nb::gil_scoped_release unlocked;
    finished.wait();
    throw;
  }
  finished.get();
}

}  // namespace ckpt::python
