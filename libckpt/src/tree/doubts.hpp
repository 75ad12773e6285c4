// Readers record their doubts about an input. Here those become refusals or warnings.
#pragma once

#include <string_view>

#include "ckpt/open_options.hpp"

namespace ckpt {

/// Throws ErrorKind::ambiguous for the first doubt that `options` do not allow.
void require_no_doubt(const Checkpoint& checkpoint, const OpenOptions& options);

/// Throws as require_no_doubt() does, and warns of the doubts that are allowed.
void settle_doubts(Checkpoint& checkpoint, const OpenOptions& options);

/// Throws if the checkpoint lacks its frozen weights. `purpose` names what needs them, such as "a release".
void require_frozen_weights(const Checkpoint& checkpoint, std::string_view purpose);

/// Makes require_frozen_weights() refuse `result` if it would refuse `input`.
void inherit_missing_weights(Checkpoint& result, const Checkpoint& input);

}  // namespace ckpt
