#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/io.hpp"
#include "ckpt/location.hpp"

// The SHA-256 of whole files, and the lists in which sha256sum keeps them. Digests are lower-case hex.

namespace ckpt {

/// Reads anything that can be opened, a pipe too.
[[nodiscard]] std::string sha256_of_file(const Location& location, const RunOptions& run = {});

}  // namespace ckpt
