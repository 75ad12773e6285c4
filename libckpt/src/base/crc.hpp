#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace ckpt {

[[nodiscard]] std::uint32_t crc_of(std::span<const std::byte> bytes);

/// The CRC-32 of two runs laid end to end.
[[nodiscard]] std::uint32_t join_crcs(std::uint32_t first, std::uint32_t second, std::uint64_t second_size);

}  // namespace ckpt
