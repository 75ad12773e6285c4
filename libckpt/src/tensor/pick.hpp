#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace ckpt {

/// One dimension of a box, with steps in bytes.
struct Axis {
  std::int64_t size;
  std::int64_t from_step;
  std::int64_t to_step;
};

/// Copies the elements of a box in memory. The last axis is the innermost loop. `width` is the size of an
/// element: 1, 2, 4, 8 or 16.
void pick(std::span<const Axis> axes, std::int64_t width, const std::byte* from, std::byte* to);

}  // namespace ckpt
