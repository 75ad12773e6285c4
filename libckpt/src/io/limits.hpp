#pragma once

#include "ckpt/limits.hpp"

namespace ckpt {

/// Throws if `amount` is past the limit. `what` completes "... is past the limit".
void require_within(Limit limit, std::uint64_t amount, std::string_view what);

/// For the limits that are ratios. Anything may grow to `allowance` bytes, however small it is.
void require_growth_within(Limit limit, std::uint64_t from, std::uint64_t to, std::uint64_t allowance,
                           std::string_view what);

}  // namespace ckpt
