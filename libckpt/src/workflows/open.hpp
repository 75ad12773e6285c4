#pragma once

#include <span>

#include "ckpt/open.hpp"

namespace ckpt {

/// open() for commands with several inputs: an option that does not apply to this one is no error.
[[nodiscard]] Checkpoint open_one_of_several(const std::filesystem::path& path, const OpenOptions& options);

/// Throws if one of the options applies to none of the inputs.
void require_options_used(std::span<const Origin> inputs, const OpenOptions& options);

/// The last steps of opening a single input: throws for an option that does not apply, or a doubt.
[[nodiscard]] Checkpoint accepted(Checkpoint checkpoint, const OpenOptions& options);

}  // namespace ckpt
