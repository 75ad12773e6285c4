#pragma once

#include <span>

#include "ckpt/open.hpp"  // IWYU pragma: export

#include "formats/file.hpp"

namespace ckpt {

/// open() for a call with several inputs: an option that does not apply to this one is no error.
[[nodiscard]] Checkpoint open_one_of_several(const Location& location, const OpenOptions& options,
                                             Reading reading = Reading::strict);

/// Throws if one of the options applies to none of the inputs.
void require_options_used(std::span<const Checkpoint> inputs, const OpenOptions& options);

}  // namespace ckpt
