#pragma once

#include <string>
#include <string_view>

namespace ckpt {

/// Makes text from a file safe to print on a terminal: control characters and invalid UTF-8 become `\xNN`.
[[nodiscard]] std::string printable(std::string_view text);

}  // namespace ckpt
