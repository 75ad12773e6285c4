#include "base/crc.hpp"

#include <libdeflate.h>
#include <zlib.h>

namespace ckpt {

std::uint32_t crc_of(std::span<const std::byte> bytes) {
  return libdeflate_crc32(0, bytes.data(), bytes.size());
}

std::uint32_t join_crcs(std::uint32_t first, std::uint32_t second, std::uint64_t second_size) {
  // Shifting zero gives zero, and old zlibs need microseconds to find that out.
  if (first == 0) return second;
  return static_cast<std::uint32_t>(crc32_combine(first, second, static_cast<z_off_t>(second_size)));
}

}  // namespace ckpt
