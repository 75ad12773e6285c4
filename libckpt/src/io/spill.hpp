#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>

#include "ckpt/io.hpp"

namespace ckpt {

/// Fills as much of its argument as it can and says how much: less than all only at the end.
using Stream = std::function<std::size_t(std::span<std::byte>)>;

/// Makes a stream readable at any offset by draining it into an unlinked file under $TMPDIR.
/// All live sources share one such file, which is freed with the last of them.
[[nodiscard]] SourcePtr spill(std::string name, const Stream& stream);

}  // namespace ckpt
