#pragma once

#include <filesystem>

#include "ckpt/io.hpp"

namespace ckpt {

/// What a container or a batch system allows this process. 0 means no limit.
struct Allowance {
  unsigned cores = 0;
  std::uint64_t memory = 0;
};

/// The tightest limits of cgroup version 1 or 2 on the way from the process's own group up to the root.
[[nodiscard]] Allowance cgroup_allowance(const std::filesystem::path& membership = "/proc/self/cgroup",
                                         const std::filesystem::path& root = "/sys/fs/cgroup");

[[nodiscard]] unsigned thread_count(const RunOptions& options);

}  // namespace ckpt
