#pragma once

#include "ckpt/prefix.hpp"

#include "console.hpp"

namespace ckpt::cli {

/// A line for each state dict and optimizer that changed. Returns whether any did.
bool print_renamed(const RenameReport& report, Console& console);

}  // namespace ckpt::cli
