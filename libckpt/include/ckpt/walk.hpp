// Traverses a tree of values. These functions change nothing, so threads may share the tree.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/value.hpp"

namespace ckpt {

/// A value that another value refers to directly.
struct Child {
  std::string label;  ///< The key or the index, as it appears in a path.
  Value value;
  /// True if the child is not content of its parent but is needed to build it, such as a constructor argument
  /// or a dict key.
  bool internal = false;
};

/// Returns the values that `value` refers to directly. An object's attributes are its direct children.
[[nodiscard]] std::vector<Child> children(Value value);

/// The value that walk() is visiting. `path` and `label` are valid only during the callback. Paths have `/`
/// between levels, because keys contain dots, and the root's path is empty.
struct Visit {
  const std::string& path;
  std::string_view label;
  Value value;
  bool internal = false;  ///< True if this value or one of its ancestors is an internal Child.
};

/// Calls `visit` for `root` and every value below it, parents first and in saved order. `visit` returns
/// whether to descend into the value.
///
/// A shared value is visited under each of its paths, but its children are visited only once, so cycles
/// are safe.
void walk(Value root, const std::function<bool(const Visit&)>& visit);

/// Returns every tensor and storage below `root`, with its path as its name.
[[nodiscard]] std::vector<NamedTensor> list_tensors(Value root);

/// Returns the value at a path such as "model/fc.weight". Throws ErrorKind::bad_request if the path does not
/// exist; the message lists the keys that do.
[[nodiscard]] Value value_at(Value root, std::string_view path);

/// Returns text similar to Python's `repr`, truncated to about `limit` characters.
[[nodiscard]] std::string repr(Value value, std::size_t limit = 80);

}  // namespace ckpt
