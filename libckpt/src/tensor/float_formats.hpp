#pragma once

// The narrow floating-point formats, one element at a time. No function branches or loops, so that loops over
// them vectorise.

#include <algorithm>
#include <bit>
#include <cstdint>

namespace ckpt {

constexpr std::uint32_t kFloatSign = 0x80000000;
constexpr std::uint32_t kFloatInfinity = 0x7F800000;
constexpr std::uint32_t kFloatNan = 0x7FC00000;
constexpr unsigned kFloatMantissaBits = 23;
constexpr unsigned kFloatBias = 127;

inline std::uint32_t bits_of(float value) {
  return std::bit_cast<std::uint32_t>(value);
}

inline float float_of(std::uint32_t bits) {
  return std::bit_cast<float>(bits);
}

/// Drops `count` low bits, rounding to the nearest and to even on a tie.
inline std::uint32_t round_off(std::uint32_t bits, unsigned count) {
  return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1U)) >> count;
}

struct BFloat16 {
  using Bits = std::uint16_t;
  static constexpr float kOverflowsFrom = 0x1.ffp127F;

  static float decode(Bits bits) { return float_of(std::uint32_t{bits} << 16U); }
  static Bits encode(float value) {
    const bool is_nan = (bits_of(value) & ~kFloatSign) > kFloatInfinity;
    return static_cast<Bits>(is_nan ? kFloatNan >> 16U : round_off(bits_of(value), 16));
  }
};

/// What a format does with its highest codes.
enum class Specials : std::uint8_t {
  ieee,           ///< The highest exponent means infinity or NaN.
  one_nan,        ///< "fn": all ones is NaN, and there is no infinity; PyTorch saturates instead.
  negative_zero,  ///< "fnuz": negative zero is the only NaN, and stands in for infinity too.
};

template <typename BitsType, unsigned MantissaBits, unsigned Bias, Specials Kind>
struct SmallFloat {
  using Bits = BitsType;
  static constexpr unsigned kSignShift = 32 - (8 * sizeof(Bits));
  static constexpr unsigned kDroppedBits = kFloatMantissaBits - MantissaBits;
  static constexpr std::uint32_t kSign = kFloatSign >> kSignShift;
  static constexpr std::uint32_t kAllOnes = kSign - 1;
  static constexpr std::uint32_t kLargest = Kind == Specials::ieee      ? kAllOnes - (1U << MantissaBits)
                                            : Kind == Specials::one_nan ? kAllOnes - 1
                                                                        : kAllOnes;
  static constexpr std::uint32_t kRebias = (kFloatBias - Bias) << kFloatMantissaBits;
  static constexpr std::uint32_t kSmallestNormal = kRebias + (1U << kFloatMantissaBits);
  // A float whose last place is worth one subnormal step, so that adding it does the rounding.
  static constexpr std::uint32_t kSubnormalMagic = kSmallestNormal + (kDroppedBits << kFloatMantissaBits);
  static constexpr float kOverflowsFrom = std::bit_cast<float>(
      (kLargest << kDroppedBits) + kRebias + (1U << (kDroppedBits - 1)) + 1 - (kLargest & 1U));

  static float decode(Bits bits) {
    const std::uint32_t code = bits & kAllOnes;
    const std::uint32_t subnormal = bits_of(float_of(kSubnormalMagic + code) - float_of(kSubnormalMagic));
    std::uint32_t magnitude = code >> MantissaBits == 0 ? subnormal : (code << kDroppedBits) + kRebias;
    if constexpr (Kind == Specials::negative_zero) {
      magnitude = bits == kSign ? kFloatNan : magnitude;
    } else {
      const bool is_infinite = Kind == Specials::ieee && code == kLargest + 1;
      const std::uint32_t special = is_infinite ? kFloatInfinity : kFloatNan;
      magnitude = code > kLargest ? special : magnitude;
    }
    return float_of(magnitude | ((bits & kSign) << kSignShift));
  }

  static Bits encode(float value) {
    const std::uint32_t magnitude = bits_of(value) & ~kFloatSign;
    const std::uint32_t sign = (bits_of(value) & kFloatSign) >> kSignShift;
    const std::uint32_t subnormal =
        bits_of(float_of(magnitude) + float_of(kSubnormalMagic)) - kSubnormalMagic;
    const std::uint32_t code =
        magnitude < kSmallestNormal ? subnormal : round_off(magnitude - kRebias, kDroppedBits);
    if constexpr (Kind == Specials::negative_zero) {
      const std::uint32_t finite = code == 0 ? 0 : sign | code;
      return static_cast<Bits>(code > kLargest ? kSign : finite);
    } else {
      constexpr std::uint32_t kTooLarge = Kind == Specials::ieee ? kLargest + 1 : kLargest;
      return static_cast<Bits>(sign | (magnitude > kFloatInfinity ? kAllOnes : std::min(code, kTooLarge)));
    }
  }
};

using Float16 = SmallFloat<std::uint16_t, 10, 15, Specials::ieee>;
using Float8E5M2 = SmallFloat<std::uint8_t, 2, 15, Specials::ieee>;
using Float8E4M3 = SmallFloat<std::uint8_t, 3, 7, Specials::one_nan>;
using Float8E5M2Fnuz = SmallFloat<std::uint8_t, 2, 16, Specials::negative_zero>;
using Float8E4M3Fnuz = SmallFloat<std::uint8_t, 3, 8, Specials::negative_zero>;

/// A bare power of two, which serves as a block's scale and is never a target.
struct Float8E8M0 {
  using Bits = std::uint8_t;

  static float decode(Bits bits) {
    const std::uint32_t finite =
        std::max(std::uint32_t{bits} << kFloatMantissaBits, 1U << (kFloatMantissaBits - 1));
    return float_of(bits == 0xFF ? kFloatNan : finite);
  }
};

}  // namespace ckpt
