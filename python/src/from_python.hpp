#pragma once

#include <vector>

#include "ckpt/checkpoint.hpp"
#include "ckpt/location.hpp"

#include "node.hpp"

namespace ckpt::python {

/// An object as libckpt/_pickling.py hands it over: a pickle whose persistent ids are positions in these
/// lists.
struct Pickled {
  SourcePtr pickle;
  std::vector<NamedTensor> storages;
  std::vector<Node> lazy_tensors;
};

/// The checkpoint to write to `output`. The files of its lazy tensors count as its inputs, except for a
/// single file that the output replaces.
[[nodiscard]] Checkpoint checkpoint_from(const Pickled& pickled, const Location& output);

/// Turns NumPy arrays into tensors, and throws unless the result is a dict of named tensors and nothing else.
void require_only_tensors(Checkpoint& checkpoint);

}  // namespace ckpt::python
