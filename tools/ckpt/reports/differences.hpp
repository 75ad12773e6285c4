#pragma once

#include "commands/diff.hpp"
#include "console.hpp"

namespace ckpt::cli {

/// `all` shortens no list.
void print_differences(const DiffReport& report, bool all, Console& console);

}  // namespace ckpt::cli
