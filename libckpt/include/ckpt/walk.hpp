#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/value.hpp"

namespace ckpt {

/// One step down from a value.
struct Child {
  std::string label;  ///< The key or position, as it stands in a path.
  Value value;
  bool internal = false;  ///< Part of how the parent is built (an argument, a key) and not of its content.
};

/// Everything that a value refers to. An object's attributes are its direct children.
[[nodiscard]] std::vector<Child> children(Value value);

/// Where a walk stands. Paths have `/` between levels, since names hold dots; the root's is empty.
struct Visit {
  const std::string& path;
  std::string_view label;
  Value value;
  bool internal = false;  ///< Some step on the way here was internal.
};

/// Visits `root` and all below it, parents first, in saved order; `visit` returns whether to go deeper.
/// A shared node is visited under each of its paths but entered only once, so cycles end.
void walk(Value root, const std::function<bool(const Visit&)>& visit);

/// Every tensor and bare storage below `root`, named by its path.
[[nodiscard]] std::vector<NamedTensor> list_tensors(Value root);

/// The value at a path. Throws ErrorKind::bad_request, naming what is there, if there is none.
[[nodiscard]] Value value_at(Value root, std::string_view path);

/// Much like Python's `repr`, cut short at about `limit` characters.
[[nodiscard]] std::string repr(Value value, std::size_t limit = 80);

}  // namespace ckpt
