// The data of each command's page. Both read the tensors again, for their histograms.
#pragma once

#include "commands/diff.hpp"
#include "commands/inspect.hpp"

namespace ckpt::commands {

/// Needs the statistics. `all` shortens no list.
[[nodiscard]] Json inspection_page(const Inspection& inspection, bool all, const RunOptions& run);

[[nodiscard]] Json differences_page(const Checkpoint& first, const Checkpoint& second,
                                    const DiffReport& report, const RunOptions& run);

}  // namespace ckpt::commands
