#pragma once

#include <cstddef>
#include <string>

#include "io/store.hpp"

namespace ckpt {

/// Makes a stream readable at any offset by draining it into an unlinked file under $TMPDIR.
/// All live sources share one such file, which is freed with the last of them.
[[nodiscard]] SourcePtr spill(std::string name, const Stream& stream);

/// Holds bytes for a while: in memory, as long as all such copies together stay small, and otherwise as
/// spill() does.
[[nodiscard]] SourcePtr scratch_copy(std::string bytes);

}  // namespace ckpt
