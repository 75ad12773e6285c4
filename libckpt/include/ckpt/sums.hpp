// The SHA-256 of a whole file. It may be computed from several threads at once.
#pragma once

#include <string>

#include "ckpt/io.hpp"
#include "ckpt/location.hpp"

namespace ckpt {

/// Returns the SHA-256 of a file in lower-case hexadecimal, as `sha256sum` prints it. The file may be a pipe.
/// Throws ErrorKind::not_found if it does not exist, and ErrorKind::io if it cannot be read.
[[nodiscard]] std::string sha256_of_file(const Location& location, const RunOptions& run = {});

}  // namespace ckpt
