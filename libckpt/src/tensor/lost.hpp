// Placeholders for data that a damaged checkpoint has lost. Reading one throws ErrorKind::corrupt with the
// given reason.
#pragma once

#include "ckpt/tensor.hpp"

namespace ckpt {

/// A source of `size` bytes, of which only the first ones, those in `start`, can be read. `start` may
/// be null.
[[nodiscard]] SourcePtr lost_bytes(SourcePtr start, std::uint64_t size, std::string reason);

/// A placeholder for a lost value whose type is unknown too.
[[nodiscard]] Tensor lost_value(std::string reason);
[[nodiscard]] bool is_lost_value(const Tensor& tensor);
/// A placeholder for a lost tensor whose dtype and shape are known.
[[nodiscard]] Tensor lost_tensor(DType dtype, Shape shape, std::string reason);

/// The reason, if the tensor is a placeholder or a view that reaches into lost bytes; otherwise empty. It
/// reads at most one element, and so finds no other damage.
[[nodiscard]] std::string why_lost(const Tensor& tensor);
[[nodiscard]] inline bool is_lost(const Tensor& tensor) {
  return !why_lost(tensor).empty();
}

constexpr std::string_view kCutOff = "the file is truncated before the end of this tensor";

}  // namespace ckpt
