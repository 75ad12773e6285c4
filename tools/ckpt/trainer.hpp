// LibTorch takes a third of a second to load, so the commands that need it are a program of their own.
#pragma once

#include <span>
#include <string_view>

namespace ckpt::cli {

constexpr std::string_view kTrainerHelp =
    "WITH LIBTORCH:\n"
    "  train                       Train a small model alone, with DataParallel or with real DDP\n"
    "  verify                      Prove that training resumes exactly from converted checkpoints\n\n";

[[nodiscard]] inline bool is_trainer_command(std::string_view word) {
  return word == "train" || word == "verify";
}

/// Becomes the `ckpt-train` beside this program. Returns only if it cannot, with the exit code.
[[nodiscard]] int hand_over_to_trainer(std::span<char*> words);

}  // namespace ckpt::cli
