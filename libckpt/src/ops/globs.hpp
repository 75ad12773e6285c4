#pragma once

#include <span>
#include <string_view>

#include "ckpt/select.hpp"

namespace ckpt {

/// Throws ErrorKind::bad_request for a glob that matches no path below any of the roots, and none of
/// `aliases`. The attributes of objects count only with `enters_objects`.
void require_globs_match(const Filter& filter, std::span<const Value> roots, bool enters_objects,
                         std::span<const std::string> aliases = {});

}  // namespace ckpt
