#pragma once

#include <string>
#include <string_view>

#include "ckpt/walk.hpp"

namespace ckpt {

[[nodiscard]] std::string join_path(std::string_view parent, std::string_view label);

/// The path as messages show it, with "/" for the root.
[[nodiscard]] std::string path_text(std::string_view path);

/// A glob that matches these very characters, at any level.
[[nodiscard]] std::string escaped_for_glob(std::string_view path);

/// The glob that matches the entry at this path, with all that is below it, and nothing else.
[[nodiscard]] inline std::string glob_for(std::string_view path) {
  return '/' + escaped_for_glob(path);
}

/// A dict key as it appears in a path.
[[nodiscard]] std::string key_text(Value key);

}  // namespace ckpt
