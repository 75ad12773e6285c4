#pragma once

#include <functional>

#include "ckpt/io.hpp"

#include "text.hpp"

namespace ckpt::python {

/// Call it once, so that calls that are under way when the interpreter exits end cleanly.
void prepare_for_exit();

/// Runs `work` on a thread of its own, without the GIL. The calling thread meanwhile runs Python's signal
/// handlers, and calls `progress(done, total)` unless that is None. If either raises, the work is cancelled,
/// and the exception is passed on once the work has cleaned up.
void run_interruptibly(const std::function<void(const RunOptions&)>& work, nb::handle progress);

}  // namespace ckpt::python
