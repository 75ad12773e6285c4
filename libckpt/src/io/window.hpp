// Sources that are a part of another source, such as a record of a zip archive.
#pragma once

#include <cstdint>

#include "ckpt/io.hpp"

namespace ckpt {

/// Where a source's bytes lie, uncompressed, in a source that is not itself a part of another.
struct Place {
  const ByteSource* file = nullptr;
  std::uint64_t offset = 0;
};

class PartOfSource : public ByteSource {
 public:
  [[nodiscard]] virtual const ByteSource& whole() const = 0;
  /// May have to read a header.
  [[nodiscard]] virtual std::uint64_t offset_in_whole() const = 0;
};

[[nodiscard]] Place place_of(const ByteSource& source);
/// The same as place_of(source).file, but never reads.
[[nodiscard]] const ByteSource* outermost(const ByteSource& source);

/// A range of another source, under the same name.
[[nodiscard]] SourcePtr window(SourcePtr source, std::uint64_t offset, std::uint64_t size);

}  // namespace ckpt
