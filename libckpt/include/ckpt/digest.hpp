// Digests of weights, by the scheme of docs/weights-digest.md. They are in lower-case hex.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ckpt/checkpoint.hpp"
#include "ckpt/io.hpp"
#include "ckpt/roles.hpp"

namespace ckpt {

inline constexpr std::string_view kWeightsDigestScheme = "ckpt-weights-v1";

struct TensorDigest {
  std::string name;  ///< Without wrappers.
  std::string digest;
};

struct WeightsDigest {
  std::string path;
  Role role = Role::weights;
  std::string digest;
  std::vector<TensorDigest> tensors;  ///< Sorted by name.
};

/// One digest for each set of model weights. It depends on the names without wrappers, the dtypes, the shapes
/// and the values, and on nothing else.
///
/// Throws if there are no weights, if a stored CRC is wrong, or for a sparse or a meta tensor.
[[nodiscard]] std::vector<WeightsDigest> digest_weights(const Checkpoint& checkpoint,
                                                        const RunOptions& run = {});

}  // namespace ckpt
