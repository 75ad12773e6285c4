#pragma once

#include <array>
#include <bit>
#include <charconv>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/fail.hpp"

namespace ckpt {

static_assert(std::endian::native == std::endian::little, "ckpt needs a little-endian machine");

constexpr std::size_t kKiB = 1024;
constexpr std::size_t kMiB = 1024 * kKiB;

/// The unit of reading and writing. It stays in a core's cache between the read, the CRC and the write.
constexpr std::size_t kBlockSize = 512 * kKiB;

inline std::span<const std::byte> bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

inline std::span<std::byte> writable_bytes_of(std::string& text) {
  return std::as_writable_bytes(std::span(text));
}

template <typename T>
T load(const void* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

template <typename T>
void store(void* bytes, T value) {
  std::memcpy(bytes, &value, sizeof value);
}

/// Appends a number in little-endian order. The width is always spelled out at the call.
template <typename T>
void append(std::string& out, std::integral auto value) {
  const auto bytes = std::bit_cast<std::array<char, sizeof(T)>>(static_cast<T>(value));
  out.append(bytes.data(), bytes.size());
}

/// Memory that grows on request and is never cleared.
class Buffer {
 public:
  /// Earlier contents are lost.
  std::span<std::byte> take(std::size_t size) {
    if (size > capacity_) {
      data_ = std::make_unique_for_overwrite<std::byte[]>(size);  // NOLINT(*-c-arrays)
      capacity_ = size;
    }
    return {data_.get(), size};
  }

 private:
  std::unique_ptr<std::byte[]> data_;  // NOLINT(*-c-arrays): a vector would clear it
  std::size_t capacity_ = 0;
};

/// Arithmetic on sizes that come from a file.
template <std::integral T>
T checked_multiply(T a, T b) {
  T result{};
  if (__builtin_mul_overflow(a, b, &result))
    corrupt("the file is damaged: it declares an impossible size ({} times {})", a, b);
  return result;
}

template <std::integral T>
T checked_add(T a, T b) {
  T result{};
  if (__builtin_add_overflow(a, b, &result))
    corrupt("the file is damaged: it declares an impossible size ({} plus {})", a, b);
  return result;
}

template <std::integral T>
constexpr T divide_up(T a, T b) {
  return (a / b) + (a % b != 0 ? 1 : 0);
}

/// The number that the whole text spells, if it does.
template <typename T = std::int64_t>
std::optional<T> parse_number(std::string_view text) {
  T value{};
  const char* const end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, value);  // NOLINT(*-stringview-data-usage)
  return result.ec == std::errc() && result.ptr == end ? std::optional(value) : std::nullopt;
}

}  // namespace ckpt
