#pragma once

#include <string_view>

namespace ckpt {

/// The library's release, such as "0.1.0".
[[nodiscard]] std::string_view version();

}  // namespace ckpt
