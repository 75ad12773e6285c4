// Rescues the intact tensors of a damaged checkpoint. recover() may be called from several threads at once,
// and they may share `fill_from`.
#pragma once

#include <string>
#include <vector>

#include "ckpt/location.hpp"
#include "ckpt/open.hpp"
#include "ckpt/optimizer.hpp"

namespace ckpt {

/// An entry that could not be rescued.
struct Loss {
  std::string path;
  std::string reason;
  Remedies remedies;
  bool filled = false;  ///< True if the value from RecoverOptions::fill_from replaced it.
  /// For optimizer state, the model's key for its parameter, if the checkpoint records that. Otherwise empty.
  std::string parameter;
};

struct Recovered {
  Checkpoint checkpoint;
  std::size_t tensors = 0;  ///< The number of tensors that were rescued from the input itself.
  /// How many of the rescued tensors have no stored checksum, and so could be damaged unnoticed.
  std::size_t unverified = 0;
  std::vector<Loss> losses;
};

struct RecoverOptions {
  OpenOptions open;
  /// An older checkpoint that supplies each lost entry for which it has the same path, dtype and shape.
  const Checkpoint* fill_from = nullptr;
  /// Treats long runs of zeros in a file without checksums as real values. By default they count as lost,
  /// because an interrupted copy leaves such runs.
  bool accept_zeros = false;
  /// See ArrangeOptions::order.
  ParameterOrder order = ParameterOrder::automatic;
};

/// Opens a truncated or damaged checkpoint, and reads all of it to find out which tensors are intact. A lost
/// entry is removed from its dict, or becomes None in a list. No value is ever invented. The optimizer
/// state of a parameter is one entry, so it is kept, lost or filled as a whole.
///
/// Throws ErrorKind::corrupt if no tensor can be rescued, and otherwise as open() and
/// arrange_optimizers() do.
[[nodiscard]] Recovered recover(const Location& location, const RecoverOptions& options = {});

}  // namespace ckpt
