#pragma once

#include <filesystem>
#include <optional>

#include "formats/packed/index.hpp"

namespace ckpt {

/// Users delete what they have packed, so the packed files have to suffice. Looks at those beside the input,
/// the output and the base, and throws if a new file with this index would close a circle of bases, make a
/// chain too long to unpack, or replace the only copy of another file's base.
void require_restorable(const packed::Index& index, const std::filesystem::path& input,
                        const std::filesystem::path& output,
                        const std::optional<std::filesystem::path>& base);

}  // namespace ckpt
