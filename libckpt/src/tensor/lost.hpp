// Stand-ins for what a damaged checkpoint no longer has. Reading one throws ErrorKind::corrupt with the
// reason.
#pragma once

#include "ckpt/tensor.hpp"

namespace ckpt {

/// Has `size` bytes, of which only those in `start` can be read. `start` may be null.
[[nodiscard]] SourcePtr lost_bytes(SourcePtr start, std::uint64_t size, std::string reason);

/// For a value of which not even the kind is known.
[[nodiscard]] Tensor lost_value(std::string reason);
[[nodiscard]] bool is_lost_value(const Tensor& tensor);

constexpr std::string_view kCutOff = "the file is cut off before its end";

}  // namespace ckpt
