#pragma once

#include <span>

#include "ckpt/error.hpp"
#include "ckpt/tensor.hpp"

namespace ckpt {

/// The first of several copies that have one dtype and shape. Each read compares its part of all copies, so
/// that opening stays cheap, and throws `difference` if they are not the same.
[[nodiscard]] Tensor checked_against_copies(std::span<const Tensor> copies, Error difference);

}  // namespace ckpt
