#pragma once

#include <cstdlib>
#include <initializer_list>
#include <string>

namespace ckpt {

/// The value of the first of these variables that is set and not empty.
[[nodiscard]] inline std::string first_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): the library sets no variable
    if (value != nullptr && *value != '\0') return value;
  }
  return {};
}

}  // namespace ckpt
