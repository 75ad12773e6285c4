#pragma once

#include <span>
#include <string_view>

#include "ckpt/select.hpp"

namespace ckpt {

/// Throws ErrorKind::bad_request for a glob that matches no path below any of the roots, and none of
/// `aliases`. The attributes of objects count only with `enters_objects`.
void require_globs_match(const Filter& filter, std::span<const Value> roots, bool enters_objects,
                         std::span<const std::string> aliases = {});

/// The glob that matches the entry at this path, with all that is below it, and nothing else.
[[nodiscard]] std::string glob_for(std::string_view path);

}  // namespace ckpt
