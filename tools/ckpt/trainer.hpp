// LibTorch takes a third of a second to load, so the commands that need it are a program of their own.
#pragma once

#include <span>
#include <string_view>

namespace ckpt::cli {

constexpr std::string_view kTrainerHelp =
    "WITH LIBTORCH:\n"
    "  train                       Train a small model alone, or with DataParallel, DDP, ZeRO or FSDP\n"
    "  verify                      Prove that training resumes exactly from converted checkpoints\n\n";

[[nodiscard]] bool needs_trainer(std::span<char*> words);

/// Becomes the `ckpt-train` beside this program. Returns only if it cannot, with the exit code.
[[nodiscard]] int hand_over_to_trainer(std::span<char*> words);

}  // namespace ckpt::cli
