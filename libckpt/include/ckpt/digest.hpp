// Weights digests, as docs/weights-digest.md specifies them. All digests are in lower-case hexadecimal.
// Threads may share the checkpoint.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ckpt/checkpoint.hpp"
#include "ckpt/io.hpp"
#include "ckpt/roles.hpp"

namespace ckpt {

/// The name of the digest scheme. A scheme never changes the digest that it gives for the same weights.
inline constexpr std::string_view kWeightsDigestScheme = "ckpt-weights-v1";

struct TensorDigest {
  std::string name;  ///< The state dict key, without wrappers such as `module.`.
  std::string digest;
};

/// The digest of one set of weights, and of each tensor in it.
struct WeightsDigest {
  std::string path;
  Role role = Role::weights;
  std::string digest;
  std::vector<TensorDigest> tensors;  ///< Sorted by name.
};

/// Reads the weights, and returns one digest for each set of them, such as a model and its EMA. A digest
/// depends only on the tensors' names without wrappers, their dtypes, their shapes and their values.
///
/// Throws ErrorKind::bad_request if the checkpoint has no weights, ErrorKind::corrupt if a stored CRC is
/// wrong, and ErrorKind::unsupported for weights that have no digest, such as sparse or meta tensors.
[[nodiscard]] std::vector<WeightsDigest> digest_weights(const Checkpoint& checkpoint,
                                                        const RunOptions& run = {});

}  // namespace ckpt
