#pragma once

#include <memory>
#include <string>

#include "ckpt/checkpoint.hpp"

#include "text.hpp"

namespace ckpt::python {

/// A value of an opened checkpoint, which it keeps alive.
struct Node {
  std::shared_ptr<Checkpoint> owner;
  Value value;
  std::string path;
};

/// Builds the Python value. Tensors, classes and objects are left to `builder`, whose methods
/// libckpt/_building.py describes.
[[nodiscard]] nb::object to_python(const Node& node, nb::handle builder);

void bind_nodes(nb::module_& module);

}  // namespace ckpt::python
