#pragma once

#include "console.hpp"
#include "tree/run.hpp"

namespace ckpt::cli {

void print_run(const Run& run, Console& console);

}  // namespace ckpt::cli
