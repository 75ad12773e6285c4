#pragma once

#include <cstddef>
#include <span>

#include "ckpt/tensor.hpp"

#include "exec/executor.hpp"

namespace ckpt {

/// Reads each tensor's elements, in row-major order, into the memory at its address. The caller still has to
/// verify the tensors.
void read_into(Executor& executor, std::span<const NamedTensor> tensors,
               std::span<std::byte* const> addresses);

}  // namespace ckpt
