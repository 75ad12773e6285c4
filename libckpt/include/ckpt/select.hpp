#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ckpt/checkpoint.hpp"

namespace ckpt {

/// Globs (`*`, `?`, `[a-z]`) over paths. One matches a path if it fits any run of whole levels in it, so
/// `fc.*` matches `model/fc.weight` and `optimizer` matches `optimizer/state/0/step`. A `*` crosses levels.
/// A glob that starts with `/` has to fit from the root on.
struct Filter {
  /// If there are any, only what matches one of them is kept.
  std::vector<std::string> include;
  /// What matches one of these is dropped, even if it is included.
  std::vector<std::string> exclude;

  [[nodiscard]] bool empty() const { return include.empty() && exclude.empty(); }
  [[nodiscard]] bool includes(std::string_view path) const;
  [[nodiscard]] bool excludes(std::string_view path) const;
  [[nodiscard]] bool keeps(std::string_view path) const { return includes(path) && !excludes(path); }
};

/// Makes the value at `path` the root.
void select_subtree(Checkpoint& checkpoint, std::string_view path);

/// Notes what work on the weights alone may miss: tensors in no state dict, and a pickled module's extra
/// state.
void note_beside_weights(Checkpoint& checkpoint);

/// Makes the model's state dict the root, or that of its averaged copy, without the counter and the `module.`
/// of an AveragedModel. Throws as choose_weights() does.
void select_weights(Checkpoint& checkpoint, bool averaged = false);

/// Drops the dict entries that the filter does not keep. A list keeps its length, since positions have
/// meaning. Warns of a glob that matches nothing, and throws ErrorKind::bad_request if nothing would be left.
void select_entries(Checkpoint& checkpoint, const Filter& filter);

}  // namespace ckpt
