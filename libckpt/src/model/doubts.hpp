// Readers record their doubts about an input. Here those become refusals or warnings.
#pragma once

#include "ckpt/open_options.hpp"

namespace ckpt {

/// Throws ErrorKind::ambiguous for the first doubt that `options` do not allow.
void require_no_doubt(const Origin& origin, const OpenOptions& options);
/// The same, and warns of the others.
void settle_doubts(Checkpoint& checkpoint, const OpenOptions& options);

/// Throws if the checkpoint, or one that went into it, lacks its frozen weights. `purpose` names what needs
/// them, such as "a release".
void require_frozen_weights(const Origin& origin, std::string_view purpose);

}  // namespace ckpt
