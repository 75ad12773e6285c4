#pragma once

// Compressed data cannot be read at an offset, so it is expanded once into a spill file.

#include <cstdint>

#include "ckpt/io.hpp"

namespace ckpt {

/// A raw deflate stream that must come to exactly `size` bytes.
[[nodiscard]] SourcePtr inflate_to_spill(const SourcePtr& compressed, std::uint64_t size);

[[nodiscard]] SourcePtr gunzip_to_spill(const SourcePtr& compressed);
[[nodiscard]] bool starts_like_gzip(std::string_view head);

/// Zstandard frames, which need not state their size.
[[nodiscard]] SourcePtr unzstd_to_spill(const SourcePtr& compressed);

[[nodiscard]] bool starts_like_zstd(std::string_view head);

}  // namespace ckpt
