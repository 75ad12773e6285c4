#pragma once

// Constants of the zip format (PKWARE's APPNOTE), shared by its reader and its writer.

#include <cstddef>
#include <cstdint>

namespace ckpt::zip {

constexpr std::uint32_t kLocalHeader = 0x04034b50;
constexpr std::uint32_t kDataDescriptor = 0x08074b50;
constexpr std::uint32_t kCentralHeader = 0x02014b50;
constexpr std::uint32_t kEnd64 = 0x06064b50;
constexpr std::uint32_t kEnd64Locator = 0x07064b50;
constexpr std::uint32_t kEnd = 0x06054b50;

constexpr std::size_t kLocalHeaderSize = 30;
constexpr std::size_t kEnd64Size = 56;
constexpr std::size_t kEnd64LocatorSize = 20;
constexpr std::size_t kEndSize = 22;

/// torch.save pads each local header so that the data starts at a multiple of this, and can be mapped.
constexpr std::uint64_t kAlignment = 64;

constexpr std::uint16_t kZip64Field = 0x0001;
/// In a 32-bit field: the value is in the zip64 field.
constexpr std::uint32_t kOverflow = 0xFFFFFFFF;

constexpr std::uint16_t kStored = 0;
constexpr std::uint16_t kDeflated = 8;

constexpr std::uint16_t kFlagEncrypted = 1U << 0U;
constexpr std::uint16_t kFlagDescriptor = 1U << 3U;
constexpr std::uint16_t kFlagUtf8 = 1U << 11U;

}  // namespace ckpt::zip
