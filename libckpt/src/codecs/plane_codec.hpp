// One block as compressed byte planes: each plane's stored size as 32 bits, and then the planes. One that has
// its full size is stored as it is, and any other is a zstd frame.
#pragma once

#include "codecs/planes.hpp"

namespace ckpt {

[[nodiscard]] constexpr std::size_t most_encoded_size(std::size_t size, ElementLayout layout) {
  return size + (layout.width * sizeof(std::uint32_t));
}

/// `out` must have room for most_encoded_size(). Returns the part of it that is used.
[[nodiscard]] std::span<std::byte> encode_planes(ElementLayout layout, int level,
                                                 std::span<const std::byte> elements,
                                                 std::span<std::byte> out);

/// Returns false if `encoded` is not a block of exactly that size.
[[nodiscard]] bool decode_planes(ElementLayout layout, std::span<const std::byte> encoded,
                                 std::span<std::byte> elements);

}  // namespace ckpt
