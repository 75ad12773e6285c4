#pragma once

// Turns quantized weights back into ordinary floating-point tensors. No other thread may use the checkpoint
// during the call.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ckpt/checkpoint.hpp"
#include "ckpt/dtype.hpp"

namespace ckpt {

struct DequantizeOptions {
  /// By default, it is the dtype in the model's config.json, or else bfloat16.
  std::optional<DType> dtype;
  /// It is needed only if there is no config.json, and the shapes fit several sizes.
  std::optional<BlockSize> block_size;
  /// See CastOptions::allow_overflow.
  bool allow_overflow = false;
};

struct DequantizeReport {
  std::size_t tensors = 0;
  /// The schemes that were found, such as "FP8 with block scales".
  std::vector<std::string> schemes;
  DType dtype = DType::bfloat16;
};

/// Replaces each quantized weight by the product of its codes and its scales, which is taken in float32 and
/// rounded once. Scales and quantization metadata are removed, and other tensors do not change. The products
/// are computed when they are read.
///
/// It handles FP8 and int8 with scales by tensor, channel or block, MXFP8, MXFP4, and PyTorch's quantized
/// tensors. Throws ErrorKind::unsupported for any other scheme, and ErrorKind::ambiguous if the block size is
/// unknown. The checkpoint may then be partly changed.
DequantizeReport dequantize(Checkpoint& checkpoint, const DequantizeOptions& options = {});

}  // namespace ckpt
