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

constexpr std::string_view kCutOff = "the file is truncated before the end of this tensor";

}  // namespace ckpt
