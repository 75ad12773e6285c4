// Byte planes: all first bytes of a run of elements, then all second bytes, and so on. A float's exponent is
// predictable and its mantissa is not, so apart they compress far better than mixed.
#pragma once

#include <cstdint>
#include <span>

namespace ckpt {

struct ElementLayout {
  /// 1, 2, 4 or 8 bytes.
  std::uint8_t width = 1;
  /// Rotates each element's top 16 bits left by one, which gives an 8-bit exponent a byte to itself.
  bool moves_sign = false;
};

/// Both spans have one size, a multiple of the width.
void split_planes(ElementLayout layout, std::span<const std::byte> elements, std::span<std::byte> planes);
void join_planes(ElementLayout layout, std::span<const std::byte> planes, std::span<std::byte> elements);

/// Turns `base` into the difference of `elements` from it, as integers in zigzag form: small in either
/// direction means high bytes of zero.
void take_difference(std::size_t width, std::span<const std::byte> elements, std::span<std::byte> base);
/// Turns `difference` back into the elements.
void add_base(std::size_t width, std::span<const std::byte> base, std::span<std::byte> difference);

}  // namespace ckpt
