// Users delete what they have packed, so no later command may take away what a packed file needs. Nothing
// lists a file's dependents; the packed files that lie near it have to tell.
#pragma once

#include "ckpt/location.hpp"

#include "formats/packed/index.hpp"

namespace ckpt {

/// Throws if a new packed file with this index would close a cycle of bases, or make a chain too long to
/// unpack.
void require_no_cycle(const packed::Index& index, const Location& input, const Location& output,
                      const Location& base);

/// Throws if the file or folder `target`, packed or not, is the only copy of the base of a .ckz file beside
/// it. `replacement` is the index of what takes its place, packed or unpacked, if there is one.
void require_not_the_only_base(const Location& target, const packed::Index* replacement = nullptr);

}  // namespace ckpt
