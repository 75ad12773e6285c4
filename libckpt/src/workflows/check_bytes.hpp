// The part of check() that reads.
#pragma once

#include <span>

#include "ckpt/check.hpp"

namespace ckpt {

/// Looks for damage, NaN and infinity in some of the checkpoint's tensors. Findings name them below `prefix`.
void check_tensors(const Checkpoint& checkpoint, std::vector<NamedTensor> tensors, std::string_view prefix,
                   const CheckOptions& options, CheckReport& report);

/// Looks for the zeros that an unfinished copy leaves at the end of a file without checksums.
void check_for_zeros(std::span<const NamedTensor> tensors, std::string_view prefix,
                     const CheckOptions& options, CheckReport& report);

/// An input holds more than its tree: every rank's copy of the model, state that could not be named, an
/// archive's other records, and files that other loaders read.
void check_all_else(const Checkpoint& checkpoint, const CheckOptions& options, CheckReport& report);

}  // namespace ckpt
