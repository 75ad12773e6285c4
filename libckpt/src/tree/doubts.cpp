#include "tree/doubts.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

const Doubt* missing_frozen_weights(const Provenance& provenance) {
  const auto found = std::ranges::find(provenance.doubts, Doubt::Kind::frozen_weights_missing, &Doubt::kind);
  return found == provenance.doubts.end() || provenance.is_partial_allowed ? nullptr : &*found;
}

}  // namespace

void require_no_doubt(const Checkpoint& checkpoint, const OpenOptions& options) {
  for (auto [kind, text, remedies] : checkpoint.provenance->doubts) {
    if (kind == Doubt::Kind::partial && !options.allow_partial) {
      remedies.push_back({Action::allow_partial, "to use the input as it is"});
    } else if (kind == Doubt::Kind::mixed && !options.allow_mixed) {
      remedies.push_back({Action::allow_mixed, "if the files belong together"});
    } else {
      continue;
    }
    throw Error(ErrorKind::ambiguous, checkpoint.origin.name, text, remedies);
  }
}

void settle_doubts(Checkpoint& checkpoint, const OpenOptions& options) {
  require_no_doubt(checkpoint, options);
  checkpoint.provenance->is_partial_allowed = options.allow_partial;
  for (const Doubt& doubt : checkpoint.provenance->doubts)
    checkpoint.warn(fmt::format("{}: {}", checkpoint.origin.name, doubt.text), doubt.remedies);
}

void require_frozen_weights(const Checkpoint& checkpoint, std::string_view purpose) {
  if (const Doubt* doubt = missing_frozen_weights(*checkpoint.provenance))
    fail(ErrorKind::bad_request, checkpoint.origin.name,
         {{Action::allow_partial, "if no weights are missing"}},
         "{}, and {} needs the whole model; write it to a single file instead", doubt->text, purpose);
}

void inherit_missing_weights(Checkpoint& result, const Checkpoint& input) {
  if (const Doubt* doubt = missing_frozen_weights(*input.provenance))
    add_doubt(result, doubt->kind, fmt::format("{}: {}", input.origin.name, doubt->text));
}

}  // namespace ckpt
