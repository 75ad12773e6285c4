#include "model/doubts.hpp"

#include "io/fail.hpp"

namespace ckpt {

void require_no_doubt(const Origin& origin, const OpenOptions& options) {
  for (const auto& [kind, text] : origin.doubts) {
    if (kind == Doubt::Kind::partial && !options.allow_partial)
      fail(ErrorKind::ambiguous, origin.name, "{}, or pass --allow-partial to use it as it is", text);
    if (kind == Doubt::Kind::mixed && !options.allow_mixed)
      fail(ErrorKind::ambiguous, origin.name, "{}; if the files belong together, pass --allow-mixed", text);
  }
}

void settle_doubts(Checkpoint& checkpoint, const OpenOptions& options) {
  require_no_doubt(checkpoint.origin, options);
  checkpoint.origin.is_partial_allowed = options.allow_partial;
  for (const Doubt& doubt : checkpoint.origin.doubts)
    checkpoint.warn(fmt::format("{}: {}", checkpoint.origin.name, doubt.text));
}

void require_frozen_weights(const Origin& origin, std::string_view purpose) {
  for (const auto& [kind, text] : origin.doubts) {
    if (kind != Doubt::Kind::frozen_weights_missing || origin.is_partial_allowed) continue;
    fail(
        ErrorKind::bad_request, origin.name,
        "{}, and {} needs the whole model; consolidate it into a file, or pass --allow-partial if nothing is "
        "missing",
        text, purpose);
  }
  for (const Origin& other : origin.other_inputs) require_frozen_weights(other, purpose);
}

}  // namespace ckpt
