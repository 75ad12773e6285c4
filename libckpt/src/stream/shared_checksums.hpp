// The two halves of verify_together(), for a caller that exchanges the messages itself.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "stream/checksums.hpp"

namespace ckpt {

/// The CRCs of what this process has read of the storages, as a message to the others.
[[nodiscard]] std::string checked_runs(std::span<const StorageUse> uses);

/// Verifies this rank's share of the storages, given the messages of all ranks.
void verify_share(Executor& executor, std::span<const StorageUse> uses, std::vector<std::string> messages,
                  std::int64_t rank);

}  // namespace ckpt
