#pragma once

#include <string>
#include <string_view>

#include "ckpt/checkpoint.hpp"

namespace ckpt {

/// Enough of a file's first bytes to tell its format.
[[nodiscard]] std::string head_of(const ByteSource& file);

[[nodiscard]] bool starts_like_checkpoint(std::string_view head);

/// Opens one file of any format, which its content decides. A foreign file's error says what it is.
[[nodiscard]] Checkpoint read_file(const SourcePtr& file);

/// The same for a file that may be cut off or damaged. What is lost is a tensor that throws when it is read.
[[nodiscard]] Checkpoint salvage_file(const SourcePtr& file);

}  // namespace ckpt
