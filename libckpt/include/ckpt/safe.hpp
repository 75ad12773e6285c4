// Makes a checkpoint loadable with `weights_only=True`. No other thread may use the checkpoint during
// the call.
#pragma once

#include <string>
#include <vector>

#include "ckpt/checkpoint.hpp"

namespace ckpt {

/// A value that make_safe() replaced or dropped.
struct Simplified {
  std::string path;
  std::string was;     ///< The value's original class.
  std::string became;  ///< The new type, such as "dict". It is empty if the value was dropped.
};

/// Replaces every value that `torch.load(weights_only=True)` would refuse, and returns the list of changes.
///
/// Modules become state dicts, NumPy arrays become tensors, paths become strings, and other objects become
/// dicts of their attributes. Anything else is removed from its dict, or becomes None in a list.
///
/// Throws ErrorKind::unsupported if nothing would be left, or if tensors would be lost. The checkpoint may
/// then be partly changed.
std::vector<Simplified> make_safe(Checkpoint& checkpoint);

}  // namespace ckpt
