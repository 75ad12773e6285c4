#pragma once

#include <string>
#include <vector>

#include "ckpt/location.hpp"
#include "ckpt/open.hpp"
#include "ckpt/optimizer.hpp"

namespace ckpt {

struct Loss {
  std::string path;
  std::string reason;
  Remedies remedies;
  bool filled = false;  ///< The older checkpoint's value stands in its place.
};

struct Recovered {
  Checkpoint checkpoint;
  std::size_t tensors = 0;  ///< Rescued from the input itself.
  /// Of those, how many have no stored checksum to show that they are sound.
  std::size_t unverified = 0;
  std::vector<Loss> losses;
};

struct RecoverOptions {
  OpenOptions open;
  /// Gives what is lost, where it has the same path, dtype and shape.
  const Checkpoint* fill_from = nullptr;
  /// Takes long runs of zeros in a file without checksums for true values, and not for a copy that stopped.
  bool accept_zeros = false;
  ParameterOrder order = ParameterOrder::automatic;
};

/// Opens what is left of a cut-off or damaged checkpoint, and reads all of it. A lost entry is taken out of
/// its dict, and is None in a list. No value is made up.
///
/// Throws Error if not one tensor can be rescued.
[[nodiscard]] Recovered recover(const Location& location, const RecoverOptions& options = {});

}  // namespace ckpt
