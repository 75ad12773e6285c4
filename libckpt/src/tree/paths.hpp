#pragma once

#include <string>
#include <string_view>

#include "ckpt/walk.hpp"

namespace ckpt {

[[nodiscard]] std::string join_path(std::string_view parent, std::string_view label);

/// The path as messages show it, with "/" for the root.
[[nodiscard]] std::string path_text(std::string_view path);

/// A dict key as it appears in a path.
[[nodiscard]] std::string key_text(Value key);

}  // namespace ckpt
