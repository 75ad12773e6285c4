// Finds the values of an older checkpoint that may replace what recover() has lost.
#pragma once

#include <string>
#include <vector>

#include "ckpt/recover.hpp"

#include "tree/substitute.hpp"
#include "workflows/parameter_states.hpp"

namespace ckpt {

/// A tensor, and the entry that is lost with it: itself, the sparse or quantized tensor that it is a part
/// of, or its parameter's optimizer state.
struct Holder {
  std::string path;
  Value value;
  const ParameterState* state = nullptr;

  /// Holders with the same one are kept, lost or filled together.
  [[nodiscard]] const std::string& whole() const { return state != nullptr ? state->whole : path; }
};

/// Copies them from RecoverOptions::fill_from into the checkpoint's tree. One value may have several paths,
/// as tied weights do. The older checkpoint must then have one value at all of them.
[[nodiscard]] Substitutes find_stand_ins(Checkpoint& checkpoint, const std::vector<Holder>& lost,
                                         const RecoverOptions& options);

}  // namespace ckpt
