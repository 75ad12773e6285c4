#pragma once

#include <string_view>

namespace ckpt {

/// Returns the library's version, such as "0.1.0". It may be called from any thread.
[[nodiscard]] std::string_view version();

}  // namespace ckpt
