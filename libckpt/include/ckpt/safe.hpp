#pragma once

#include <string>
#include <vector>

#include "ckpt/checkpoint.hpp"

namespace ckpt {

/// One value that `weights_only=True` would have refused.
struct Simplified {
  std::string path;
  std::string was;     ///< Its class.
  std::string became;  ///< Such as "dict"; empty if it was dropped.
};

/// Leaves only what torch.load takes with `weights_only=True`. Modules become state dicts, NumPy arrays
/// tensors, paths strings, and other objects the dict of their attributes. The rest is dropped, or None in a
/// list.
///
/// Throws ErrorKind::unsupported if nothing would be left.
std::vector<Simplified> make_safe(Checkpoint& checkpoint);

}  // namespace ckpt
