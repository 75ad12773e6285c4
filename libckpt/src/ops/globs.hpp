#pragma once

#include <set>
#include <span>
#include <string>
#include <string_view>

#include "ckpt/select.hpp"

namespace ckpt {

/// The filter, which no longer takes `module` for a wrapper if a model has a submodule of that name.
[[nodiscard]] Filter fitted_to(std::span<const Value> roots, Filter filter);

/// The globs that have to match, but match no path below any of the roots and none of `aliases`. The
/// attributes of objects count only with `enters_objects`.
[[nodiscard]] std::set<std::string> unmatched_globs(const Filter& filter, std::span<const Value> roots,
                                                    bool enters_objects,
                                                    std::span<const std::string> aliases = {});

/// Throws ErrorKind::bad_request unless the set is empty.
void require_all_matched(const std::set<std::string>& unmatched);

}  // namespace ckpt
