#pragma once

#include <cstddef>
#include <span>

#include "ckpt/io.hpp"

#include "text.hpp"

namespace ckpt::python {

/// Reads memory that the caller keeps alive and unchanged.
[[nodiscard]] SourcePtr borrowed_memory(std::span<const std::byte> bytes);

void bind_tensors(nb::module_& module);

}  // namespace ckpt::python
