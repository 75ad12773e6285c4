#pragma once

#include "text.hpp"

namespace ckpt::python {

/// Binds the commands, and `open` and `save`, which take their options as commands do.
void bind_calls(nb::module_& module);

}  // namespace ckpt::python
