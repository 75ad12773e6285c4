#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "ckpt/checkpoint.hpp"

#include "base/bytes.hpp"

namespace ckpt {

enum class Reading : std::uint8_t {
  strict,
  /// Takes an input that is truncated or damaged. What is lost becomes a tensor that throws when it is read.
  salvage,
  /// Salvages without reading any tensor, to see whether salvaging is worth suggesting.
  probe,
};

/// Enough of a file's first bytes to tell its format.
constexpr std::uint64_t kHeadSize = 512;
[[nodiscard]] std::string head_of(const ByteSource& file);

[[nodiscard]] bool starts_like_checkpoint(std::string_view head);

/// Announces the start and the end of a file, where the formats keep what leads to everything else.
void announce_ends(const ByteSource& file, std::uint64_t size = 16 * kKiB);

/// Announces all that read_file() needs of these files, in three round trips however many they are.
void announce_metadata(std::span<const SourcePtr> files);

/// Opens one file of any format, which its content decides. The error for a foreign file says what it is.
[[nodiscard]] Checkpoint read_file(const SourcePtr& file, Reading reading = Reading::strict);

}  // namespace ckpt
