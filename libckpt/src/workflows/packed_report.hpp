#pragma once

#include <algorithm>

#include "ckpt/pack.hpp"

#include "formats/packed/index.hpp"

namespace ckpt {

/// `packed_size` is 0 for a file that was only planned.
[[nodiscard]] inline Packed report_of(const packed::Index& index, std::uint64_t packed_size) {
  Packed result{.packed_size = packed_size};
  for (const packed::FileRecord& file : index.files) {
    result.files.push_back({file.name, file.size, packed_size > 0 ? hex(file.sha256) : ""});
    result.size += file.size;
    for (const packed::Block& block : file.blocks)
      result.size_from_base += block.kind == packed::Block::Kind::plain ? 0 : block.size;
  }
  std::ranges::sort(result.files, {}, [](const auto& file) { return file.name; });
  return result;
}

}  // namespace ckpt
