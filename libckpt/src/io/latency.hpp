#pragma once

namespace ckpt {

/// Whether this process has opened any source with latency. Until it has, announcing tensor data is wasted
/// work.
[[nodiscard]] bool has_met_latency();

}  // namespace ckpt
