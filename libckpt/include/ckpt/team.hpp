// Lets several processes share the work of one call. Use a Team for one call at a time, because all members
// must call `exchange` in the same order.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ckpt/io.hpp"
#include "ckpt/tensor.hpp"

namespace ckpt {

/// This process's membership in a group of processes that make the same call and see the same file system.
///
/// A member that throws does not notify the others, so the launcher, such as torchrun, must stop them.
struct Team {
  std::int64_t rank = 0;
  std::int64_t size = 1;
  /// An all-gather that you supply. It must wait until every member has called it, and return all members'
  /// messages in rank order.
  std::function<std::vector<std::string>(std::string message)> exchange;
  /// Text that identifies everything that determines the output besides the input files, such as the command
  /// line. If an interrupted job is run again with the same text and unchanged inputs, it reuses the output
  /// files that were finished. If the text is empty, nothing is reused.
  std::string job;
};

/// Does the work of Tensor::verify() for tensors of which each member has read a part. The members exchange
/// the CRCs of what they have read, and divide the unread bytes among themselves. All members must pass the
/// same tensors.
///
/// If a stored CRC is wrong, only the member that checks it throws ErrorKind::corrupt.
void verify_together(std::span<const NamedTensor> tensors, const Team& team, const RunOptions& run = {});

}  // namespace ckpt
