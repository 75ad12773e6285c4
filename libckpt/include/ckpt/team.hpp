#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ckpt/io.hpp"
#include "ckpt/tensor.hpp"

namespace ckpt {

/// One of several processes that make the same call, and see the same file system.
/// A member that throws does not tell the others: whatever started them has to stop them.
struct Team {
  std::int64_t rank = 0;
  std::int64_t size = 1;
  /// Waits until every member has called it, and returns their messages in rank order.
  std::function<std::vector<std::string>(std::string message)> exchange;
  /// All that decides the output besides the input files, such as a command line. A rerun of the same job on
  /// unchanged files keeps the parts that are finished. If it is empty, none are kept.
  std::string job;
};

/// Tensor::verify() for tensors of which each member has read a part. They pool the CRCs of what they read,
/// and share out the rest. All must pass the same tensors; one of them throws for a CRC that is wrong.
void verify_together(std::span<const NamedTensor> tensors, const Team& team, const RunOptions& run = {});

}  // namespace ckpt
