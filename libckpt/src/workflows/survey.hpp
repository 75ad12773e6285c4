#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "ckpt/checkpoint.hpp"

namespace ckpt {

/// All that publish() wants to know about the values of one state dict.
struct Survey {
  std::string weights_digest;
  /// The tensors that hold NaN or infinity.
  std::vector<std::string> non_finite;
  /// The CRC-32 of each tensor's elements, by its path.
  std::map<std::string, std::uint32_t> crcs;
  /// Of the file, if one was given.
  std::string sha256;
};

/// Reads the weights once, and verifies them. If `file` is the one that they lie in, it is hashed in the same
/// pass.
[[nodiscard]] Survey survey(const Checkpoint& weights, const ByteSource* file, const RunOptions& run);

}  // namespace ckpt
