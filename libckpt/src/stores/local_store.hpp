#pragma once

#include "io/store.hpp"

namespace ckpt {

[[nodiscard]] Stream standard_input();

}  // namespace ckpt
