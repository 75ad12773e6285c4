// LibTorch takes a third of a second to load, so what needs it is a program of its own.
#pragma once

#include <span>

namespace ckpt::cli {

/// Replaces this process by the `ckpt-train` beside it, with the same command line.
/// Throws Error with what is lacking if that is not installed, or finds no LibTorch that fits.
[[noreturn]] void become_trainer(std::span<char*> words);

}  // namespace ckpt::cli
