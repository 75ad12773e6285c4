#pragma once

#include "ckpt/checkpoint.hpp"

#include "formats/flat_state.hpp"

namespace ckpt {

/// In the distributed Muon, every rank lists all parameters and keeps the state of only some. Joins the
/// ranks' states into `place`, or returns false if they are not of this kind.
[[nodiscard]] bool join_spread_optimizer(const PerRank& optimizers, Value weights, Value place,
                                         Checkpoint& out);

}  // namespace ckpt
